package main

import "github.com/spf13/cobra"

func dmCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "dm NAME TEXT", Short: "Send direct mail to an agent", ValidArgsFunction: first(s.completeAgents),
		Example: `  meshmail dm bob "Is the schema final?" --wait 5m
  git diff | meshmail dm bob -`,
	}
	cmd.Flags().Bool("quiet", false, "do not wake the reader")
	return s.sending(cmd, "mesh_dm", "to", "quiet")
}
