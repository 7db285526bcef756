package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/message"
)

func forgetCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "forget NAME", Short: "Remove an agent that is gone for good", Args: takes(1, 1), ValidArgsFunction: first(s.completeAgents),
		Long: "Remove an agent with its mail, history and artifacts, cancel its open requests and revoke its invitations.\n" +
			"What it sent to others stays. It asks first if something unread would be lost.",
		Example: "  meshmail forget claude-2",
	}
	yes := cmd.Flags().Bool("yes", false, "do not ask")
	cmd.RunE = s.action(func(cmd *cobra.Command, args []string) error {
		name, err := message.ParseName("agent", args[0])
		if err != nil {
			return usage{err}
		}
		return s.operate(cmd, func(op *admin.Operator) error {
			loss, err := op.Loss(cmd.Context(), name)
			if err == nil && !loss.None() && !*yes {
				err = agree(cmd, describeLoss(name, loss), "Forget")
			}
			if err == nil {
				err = s.forget(cmd.Context(), op, name, loss)
			}
			if err != nil {
				return err
			}
			return s.print(cmd, "Forgot "+name+".", loss)
		})
	})
	return s.prints(cmd)
}

func (s *settings) forget(ctx context.Context, op *admin.Operator, name string, agreed admin.Loss) error {
	if err := op.Forget(ctx, name, agreed); err != nil {
		return err
	}
	if err := os.RemoveAll(s.Home.AgentDir(op.Space(), name)); err != nil {
		return err
	}
	if err := op.Revoke(ctx, name, false); err != nil && !errors.Is(err, message.NotFound) {
		return fmt.Errorf("%s is forgotten, and its invitation is not revoked: %w", name, err)
	}
	return nil
}

func describeLoss(name string, loss admin.Loss) string {
	warning := name + " has " + framing.Plural(loss.Unread, "unread message")
	if loss.Attached > 0 {
		warning += ", and " + framing.Plural(loss.Attached, "artifact") + " attached to what others have yet to read"
	}
	return warning
}

// agree asks the person whether to go on in spite of a warning. verb is what would be done, such as "Forget".
func agree(cmd *cobra.Command, warning, verb string) error {
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return errors.New(warning + "; --yes " + strings.ToLower(verb) + "s it all the same")
	}
	cmd.PrintErr(warning + ". " + verb + " it all the same? [y/N] ")
	answers := make(chan string, 1)
	go func() { line, _ := bufio.NewReader(os.Stdin).ReadString('\n'); answers <- line }()
	select {
	case line := <-answers:
		if answer := strings.ToLower(strings.TrimSpace(line)); answer == "y" || answer == "yes" {
			return nil
		}
	case <-cmd.Context().Done():
	}
	return errors.New("nothing was done")
}
