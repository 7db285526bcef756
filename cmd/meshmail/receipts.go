package main

import (
	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/sidecar/client"
)

func receiptsCommand(s *settings) *cobra.Command {
	return s.prints(&cobra.Command{
		Use: "receipts [ID...]", Short: "See how far your mail and requests have got",
		Example: `  meshmail receipts
  meshmail receipts 1x9k2m0p4q7ab`,
		RunE: s.action(func(cmd *cobra.Command, ids []string) error {
			return s.show(cmd, "mesh_receipts", client.Args{"ids": append([]string{}, ids...)})
		}),
	})
}
