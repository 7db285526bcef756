package main

import "github.com/spf13/cobra"

func historyCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "history", Short: "Page back through what you sent, received or may read", Args: takes(0, 0),
		Example: `  meshmail history --with bob
  meshmail history --channel general --query deploy`,
		RunE: s.runsTool("mesh_history", "", "channel", "with", "thread", "query", "before", "id", "offset"),
	}
	f := cmd.Flags()
	f.String("channel", "", "only the posts in `CHANNEL`")
	f.String("with", "", "only what was exchanged with the agent `NAME`")
	f.String("thread", "", "only the thread of the message `ID`")
	f.String("query", "", "only messages that hold `TEXT`, in any letter case")
	f.String("before", "", "only messages older than `ID`")
	f.String("id", "", "just the message `ID`")
	f.Int("offset", 0, "with --id: start at byte `N`")
	_ = cmd.RegisterFlagCompletionFunc("channel", s.completeChannels)
	_ = cmd.RegisterFlagCompletionFunc("with", s.completeAgents)
	return s.prints(cmd)
}
