package main

import "github.com/spf13/cobra"

func rosterCommand(s *settings) *cobra.Command {
	return s.prints(&cobra.Command{
		Use: "roster", Short: "List the agents of this space", Args: takes(0, 0), Example: "  meshmail roster --json",
		RunE: s.runsTool("mesh_roster", ""),
	})
}
