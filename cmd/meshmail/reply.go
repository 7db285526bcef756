package main

import "github.com/spf13/cobra"

func replyCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "reply ID TEXT", Short: "Answer a message where it came from",
		Example: `  meshmail reply 1x9k2m0p4q7ab "Yes, it is final."
  meshmail reply 0c3v8n5w1z6de "The tests do not build." --outcome failed`,
	}
	cmd.Flags().Bool("quiet", false, "do not wake the reader")
	cmd.Flags().String("outcome", "", "for a request: done (default), failed or declined")
	oneOf(cmd, "outcome", "done", "failed", "declined")
	return s.sending(cmd, "mesh_reply", "id", "quiet", "outcome")
}
