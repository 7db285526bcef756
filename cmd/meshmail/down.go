package main

import (
	"github.com/spf13/cobra"
)

func downCommand(s *settings) *cobra.Command {
	return s.prints(&cobra.Command{
		Use: "down", Short: "Stop the local broker", Args: takes(0, 0), Example: "  meshmail down",
		Long: `Stop the local broker. All mail is kept. Running sidecars leave it down until
"meshmail up", or a new sidecar or command, starts it again.`,
		RunE: s.action(func(cmd *cobra.Command, _ []string) error {
			stopped, err := s.Home.Broker(s.Program).Stop(cmd.Context())
			if err != nil {
				return err
			}
			text := "The broker was not running."
			if stopped {
				text = "The broker is stopped."
			}
			return s.print(cmd, text, map[string]bool{"stopped": stopped})
		}),
	})
}
