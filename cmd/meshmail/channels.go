package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/admin"
)

func channelsCommand(s *settings) *cobra.Command {
	cmd := s.prints(&cobra.Command{
		Use: "channels", Short: "List the channels, their members and your unread posts", Args: takes(0, 0), Example: "  meshmail channels",
		RunE: s.runsTool("mesh_channels", ""),
	})
	cmd.AddCommand(removeChannelCommand(s))
	return cmd
}

func removeChannelCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "remove NAME", Short: "Delete a channel with its posts and memberships", Args: takes(1, 1), Example: "  meshmail channels remove release-1",
		ValidArgsFunction: first(s.completeChannels),
	}
	yes := cmd.Flags().Bool("yes", false, "do not ask, even if posts are unread")
	cmd.RunE = s.actionOn("channel", func(cmd *cobra.Command, name string) error {
		return s.operate(cmd, s.Space, func(op *admin.Operator) error {
			unread, err := op.UnreadPosts(cmd.Context(), name)
			if warning := describeUnread(unread); warning != "" && !*yes {
				err = agree(cmd, "#"+name+" has "+warning, "Remove")
			}
			if err == nil {
				err = op.RemoveChannel(cmd.Context(), name)
			}
			if err != nil {
				return err
			}
			return s.print(cmd, "Removed #"+name+".", map[string]any{"channel": name, "unread": unread})
		})
	})
	return s.prints(cmd)
}

// describeUnread is empty if every member has read every post.
func describeUnread(unread map[string]int) string {
	const most = 5
	var counts []string
	for _, agent := range slices.Sorted(maps.Keys(unread)) {
		if unread[agent] > 0 {
			counts = append(counts, framing.Plural(unread[agent], "post")+" unread by "+agent)
		}
	}
	if len(counts) > most {
		counts = append(counts[:most], "and more by "+framing.Plural(len(counts)-most, "other member"))
	}
	return strings.Join(counts, ", ")
}
