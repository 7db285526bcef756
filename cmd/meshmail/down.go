package main

import (
	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/sidecar"
)

func downCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "down", Short: "Stop the local broker", Args: takes(0, 0), Example: "  meshmail down",
		Long: `Stop the local broker. All mail is kept. Running sidecars leave it down until
"meshmail up", or a new sidecar or command, starts it again.`,
	}
	node := cmd.Flags().String("node", "", "stop the cluster node in `DIR` instead")
	cmd.RunE = s.action(func(cmd *cobra.Command, _ []string) (err error) {
		local := s.Home.Broker(s.Program)
		if *node != "" {
			if local, err = sidecar.Node(*node, s.Program); err != nil {
				return err
			}
		}
		stopped, err := local.Stop(cmd.Context())
		if err != nil {
			return err
		}
		text := "The broker was not running."
		if stopped {
			text = "The broker is stopped."
		}
		return s.print(cmd, text, map[string]bool{"stopped": stopped})
	})
	return s.prints(cmd)
}
