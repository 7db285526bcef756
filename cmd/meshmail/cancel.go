package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/sidecar/client"
	"github.com/meshmail/meshmail/sidecar/protocol"
	"github.com/meshmail/meshmail/tools/meshtools"
)

func cancelCommand(s *settings) *cobra.Command {
	var role string
	cmd := &cobra.Command{
		Use: "cancel ID", Short: "Withdraw a request that you sent", Args: takes(0, 1),
		Example: `  meshmail cancel 0c3v8n5w1z6de
  meshmail cancel --role reviewer`,
		RunE: s.action(func(cmd *cobra.Command, args []string) error {
			switch {
			case (role == "") == (len(args) == 0):
				return usage{errors.New("give either an ID or --role")}
			case role == "":
				return s.show(cmd, "mesh_cancel", client.Args{"id": args[0]})
			}
			return s.oneShot(cmd, false, func(c *client.Client) error {
				var data meshtools.Cancelled
				if err := c.Do(cmd.Context(), protocol.RequestsCancel, protocol.CancelRole{Role: role}, &data); err != nil {
					return err
				}
				return s.print(cmd, "Cancelled "+framing.Plural(len(data.Cancelled), "request")+".", data)
			})
		}),
	}
	// It hides the shared --role, which would make the caller a holder.
	cmd.Flags().StringVar(&role, "role", "", "withdraw all your open requests to `ROLE`")
	return s.prints(cmd)
}
