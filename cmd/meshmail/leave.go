package main

import "github.com/spf13/cobra"

func leaveCommand(s *settings) *cobra.Command {
	return s.prints(&cobra.Command{
		Use: "leave CHANNEL", Short: "Leave a channel", Args: takes(1, 1), Example: "  meshmail leave general",
		ValidArgsFunction: first(s.completeChannels),
		RunE:              s.runsTool("mesh_leave", "channel"),
	})
}
