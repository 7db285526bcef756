package main

import "github.com/spf13/cobra"

func joinCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "join CHANNEL", Short: "Join or create a channel, or change your mode in it", Args: takes(1, 1),
		ValidArgsFunction: first(s.completeChannels),
		Example: `  meshmail join general
  meshmail join builds --mode quiet --replay 0`,
		RunE: s.runsTool("mesh_join", "channel", "mode", "replay"),
	}
	cmd.Flags().String("mode", "", "normal, quiet (only mentions wake you) or muted (history only)")
	cmd.Flags().Int("replay", 20, "get `N` earlier posts")
	oneOf(cmd, "mode", "normal", "quiet", "muted")
	return s.prints(cmd)
}
