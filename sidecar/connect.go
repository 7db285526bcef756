package sidecar

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/message"
)

// connect joins the local mesh as the agent, starting the broker and setting
// the agent up if this is the first time.
func connect(ctx context.Context, cfg Config, keys *admin.Keys) (*mesh.Conn, error) {
	local := cfg.Home.Broker(cfg.Program)
	if _, err := local.Start(); err != nil {
		return nil, message.Unreachable.Errorf("%w", err)
	}
	asOperator := func(ctx context.Context, do func(*admin.Operator) error) error {
		op, err := keys.Connect(ctx, cfg.Space, local.Dial)
		if err != nil {
			return err
		}
		defer op.Close()
		return do(op)
	}
	// The credential keeps every role that the agent has had, so that any later
	// command can answer a request that it took.
	record := filepath.Join(cfg.Home.AgentDir(cfg.Space, cfg.Agent), "roles")
	recorded, missing := os.ReadFile(record)
	had := strings.Fields(string(recorded))
	roles := slices.Compact(slices.Sorted(slices.Values(slices.Concat(had, cfg.Roles))))
	cred, err := keys.Issue(cfg.Space, cfg.Agent, roles)
	if err != nil {
		return nil, err
	}
	opts := mesh.Options{Credential: cred, Dial: local.Dial, Log: cfg.Log}
	opts.MakeRoom = func(ctx context.Context, agent string) (made bool, err error) {
		err = asOperator(ctx, func(op *admin.Operator) error {
			made, err = op.MakeRoom(ctx, agent)
			return err
		})
		return made, err
	}
	opts.MakeFiles = func(ctx context.Context) error {
		return asOperator(ctx, func(op *admin.Operator) error { return op.ProvisionFiles(ctx, cfg.Agent) })
	}
	if missing == nil && len(roles) == len(had) && cfg.Limits == (admin.Limits{}) {
		if conn, err := enter(ctx, opts); !errors.Is(err, message.Denied) && !errors.Is(err, message.NotFound) {
			return conn, err
		}
	}
	if err := asOperator(ctx, func(op *admin.Operator) error { return op.Provision(ctx, cfg.Agent, roles, cfg.Limits) }); err != nil {
		return nil, err
	}
	if err := renameio.WriteFile(record, []byte(strings.Join(roles, "\n")), 0o600); err != nil {
		return nil, err
	}
	return enter(ctx, opts)
}

func enter(ctx context.Context, opts mesh.Options) (*mesh.Conn, error) {
	conn, err := mesh.Connect(opts)
	if err != nil {
		return nil, err
	}
	if err := conn.LoadCard(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}
