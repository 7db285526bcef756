package main

import (
	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/sidecar/client"
)

func anycastCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "anycast ROLE TEXT", Short: "Send a request that one holder of a role takes",
		Example: `  meshmail anycast reviewer "Review the last commit." --wait 10m`,
	}
	expires := cmd.Flags().Duration("expires", 0, "give up if it is unclaimed for `TIME` (default 24h)")
	return s.sending(cmd, "mesh_anycast", func(role string) client.Args {
		args := client.Args{"role": role}
		if cmd.Flags().Changed("expires") {
			args["expiresSeconds"] = expires.Seconds()
		}
		return args
	})
}
