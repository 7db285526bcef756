package main

import "github.com/spf13/cobra"

func anycastCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "anycast ROLE TEXT", Short: "Send a request that one holder of a role takes",
		Example: `  meshmail anycast reviewer "Review the last commit." --wait 10m`,
	}
	cmd.Flags().Duration("expires", 0, "give up if it is unclaimed for `TIME` (default 24h)")
	return s.sending(cmd, "mesh_anycast", "role", "expires")
}
