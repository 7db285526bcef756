package main

import "github.com/spf13/cobra"

func statusCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "status", Short: "Show your name and unread counts; set your status and attention", Args: takes(0, 0),
		Example: `  meshmail status
  meshmail status --attention focus --activity "Fixing the parser"`,
		RunE: s.runsTool("mesh_status", "", "status", "activity", "attention"),
	}
	cmd.Flags().String("status", "", "set a `WORD` such as working, waiting or idle")
	cmd.Flags().String("activity", "", "set the `TEXT` that the roster shows for you")
	cmd.Flags().String("attention", "", "let ordinary posts wake you (open), wait (dnd) or be held back (focus)")
	oneOf(cmd, "attention", "open", "dnd", "focus")
	return s.prints(cmd)
}
