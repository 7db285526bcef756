package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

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
	cmd.RunE = s.actionOn("agent", func(cmd *cobra.Command, name string) error {
		return s.operate(cmd, s.Space, func(op *admin.Operator) error {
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
