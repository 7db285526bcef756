package main

import (
	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/cmd/internal/web"
	"github.com/meshmail/meshmail/mesh/observe"
)

func webCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "web", Short: "See the space in a browser, and step in", Args: takes(0, 0), Example: "  meshmail web --port 7800",
		Long: "Serve a page on loopback, and print its address, which holds a secret token.\nLooking clears nothing. What you write there is sent as --as.",
	}
	port := cmd.Flags().Uint16("port", 0, "listen on `PORT` (default: any that is free)")
	cmd.RunE = s.action(func(cmd *cobra.Command, _ []string) error {
		return s.observe(cmd, func(o *observe.Observer) error {
			server, err := web.Listen(cmd.Context(), s.Config, o, int(*port))
			if err == nil {
				err = s.print(cmd, server.URL, nil)
			}
			if err != nil {
				return err
			}
			return server.Serve(cmd.Context())
		})
	})
	return cmd
}
