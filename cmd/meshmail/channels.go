package main

import (
	"github.com/spf13/cobra"
)

func channelsCommand(s *settings) *cobra.Command {
	return s.prints(&cobra.Command{
		Use: "channels", Short: "List the channels, their members and your unread posts", Args: takes(0, 0), Example: "  meshmail channels",
		RunE: s.action(func(cmd *cobra.Command, _ []string) error { return s.show(cmd, "mesh_channels", nil) }),
	})
}
