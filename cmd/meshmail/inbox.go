package main

import (
	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

func inboxCommand(s *settings) *cobra.Command {
	var read protocol.Read
	cmd := &cobra.Command{
		Use: "inbox", Short: "Read unread messages, mail first", Args: takes(0, 0),
		Long: `Read as many unread messages as fit the budget, mail first.

On a terminal, or with --ack, what is shown is cleared. Into a pipe nothing is,
since the other end may not read it all: the last line is the command that clears it.`,
		Example: `  meshmail inbox
  meshmail inbox --wait 30s --ack --json`,
	}
	cmd.Flags().BoolVar(&read.Peek, "peek", false, "show without clearing or claiming")
	cmd.Flags().IntVar(&read.Limit, "limit", 0, "show at most `N` messages")
	wait := cmd.Flags().Duration("wait", 0, "if there is nothing, wait up to `TIME`")
	ack := cmd.Flags().Bool("ack", false, "clear what is shown, in a pipe too")
	cmd.MarkFlagsMutuallyExclusive("peek", "ack")
	cmd.RunE = s.action(func(cmd *cobra.Command, _ []string) error {
		clears := !read.Peek && (*ack || !cmd.Flags().Changed("ack") && onTerminal())
		read.Budget, read.WaitMs = s.budget(cmd), wait.Milliseconds()
		if s.json {
			read.Omit = protocol.OmitText
		} else if !clears && !read.Peek {
			read.AckCommand = s.commandLine("ack", "--as", s.Agent, "--space", s.Space)
		}
		return s.oneShot(cmd, !read.Peek, func(c *client.Client) error {
			answer, err := c.Read(cmd.Context(), read)
			if err == nil {
				err = s.print(cmd, answer.Text, answer)
			}
			switch ids := message.IDs(answer.Shown); {
			case err != nil || len(ids) == 0:
				return err
			case clears:
				return c.Do(cmd.Context(), protocol.InboxAck, protocol.Ack{IDs: ids}, nil)
			default:
				return c.Do(cmd.Context(), protocol.InboxRelease, protocol.Release{IDs: ids, Untried: true}, nil)
			}
		})
	})
	return s.prints(cmd)
}
