package sidecar

import (
	"context"
	"os"

	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/artifact"
	"github.com/meshmail/meshmail/mesh/history"
	"github.com/meshmail/meshmail/mesh/message"
)

// ForgetIfUnused removes an agent that is not running, unless it has sent or stored something, or has unread mail.
func ForgetIfUnused(ctx context.Context, cfg Config) error {
	dir := cfg.Home.AgentDir(cfg.Space, cfg.Agent)
	if _, err := os.Stat(dir); err != nil {
		return nil // the name was never taken
	}
	op, err := Operate(ctx, cfg)
	if err != nil {
		return err
	}
	defer op.Close()
	if loss, err := op.Loss(ctx, cfg.Agent); err != nil || !loss.None() {
		return err
	}
	agent, sent := op.As(cfg.Agent), false
	err = agent.History.Search(ctx, history.Search{}, func(item message.Item) bool {
		sent = item.From == cfg.Agent
		return !sent
	})
	if err != nil || sent {
		return err
	}
	if stored, err := artifact.NewStore(agent).List(ctx); err != nil || len(stored) > 0 {
		return err
	}
	if err := op.Forget(ctx, cfg.Agent, admin.Loss{}); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}
