package main

import (
	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/sidecar/client"
)

func leaveCommand(s *settings) *cobra.Command {
	return s.prints(&cobra.Command{
		Use: "leave CHANNEL", Short: "Leave a channel", Args: takes(1, 1), Example: "  meshmail leave general",
		ValidArgsFunction: first(s.completeChannels),
		RunE: s.action(func(cmd *cobra.Command, args []string) error {
			return s.show(cmd, "mesh_leave", client.Args{"channel": args[0]})
		}),
	})
}
