package main

import "github.com/spf13/cobra"

func sendCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "send CHANNEL TEXT", Short: "Post to a channel", ValidArgsFunction: first(s.completeChannels),
		Example: `  meshmail send general "Deploying now. @bob please watch the logs."`,
	}
	cmd.Flags().StringSlice("mentions", nil, "wake the member `NAME`; repeatable")
	return s.sending(cmd, "mesh_send", "channel", "mentions")
}
