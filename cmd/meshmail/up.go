package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

func upCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "up", Short: "Start the local broker", Args: takes(0, 0),
		Long: "Start the local broker. Any other command does so too when it needs one.",
		Example: `  meshmail up
  meshmail up --foreground`,
	}
	foreground := cmd.Flags().Bool("foreground", false, "run it in this process, for a service manager")
	cmd.RunE = s.action(func(cmd *cobra.Command, _ []string) error {
		if *foreground {
			return s.Home.ServeBroker(cmd.Context(), s.Log)
		}
		if _, err := s.Home.Keys(); err != nil {
			return err
		}
		address, err := s.Home.Broker(s.Program).Start()
		if err != nil {
			return err
		}
		return s.print(cmd, fmt.Sprintf("The broker is up on %s, as process %d.", address.Addr, address.PID), address)
	})
	return s.prints(cmd)
}
