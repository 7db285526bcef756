package sidecar

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/mesh/observe"
)

// Operate connects to the home's mesh as the operator of cfg's space.
func Operate(ctx context.Context, cfg Config) (*admin.Operator, error) {
	if cfg.Invitation != nil {
		return nil, message.Denied.Errorf("this takes the mesh's keys, which an invitation does not carry: run it where the mesh was set up")
	}
	keys, route, err := reach(cfg)
	if err != nil {
		return nil, err
	}
	return keys.Connect(ctx, cfg.Space, route)
}

// Observe connects as an onlooker: as the operator, or with an invitation as its agent.
func Observe(ctx context.Context, cfg Config) (*observe.Observer, error) {
	if cfg.Invitation != nil {
		conn, _, err := connect(ctx, cfg)
		if err != nil {
			return nil, err
		}
		return observe.New(conn), nil
	}
	op, err := Operate(ctx, cfg)
	if err != nil {
		return nil, err
	}
	// The first agent may be yet to come.
	if err := op.ProvisionSpace(ctx); err != nil {
		op.Close()
		return nil, err
	}
	return observe.New(op.Conn), nil
}

// reach returns the home's keys and the way to its mesh, starting the local broker if that is it.
func reach(cfg Config) (*admin.Keys, mesh.Route, error) {
	keys, err := cfg.Home.Keys()
	if err != nil {
		return nil, mesh.Route{}, err
	}
	local := cfg.Home.Broker(cfg.Program)
	route := keys.Route(local.Dial)
	if route.Dial != nil {
		if _, err := local.Start(); err != nil {
			return nil, route, message.Unreachable.Errorf("%w", err)
		}
	}
	return keys, route, nil
}

// connect joins the mesh as the agent, setting it up if this is its first time.
// shared says that other machines may use the mesh.
func connect(ctx context.Context, cfg Config) (conn *mesh.Conn, shared bool, err error) {
	if cfg.Invitation != nil {
		conn, err = connectInvited(ctx, cfg)
		return conn, true, err
	}
	keys, route, err := reach(cfg)
	if err != nil {
		return nil, false, err
	}
	conn, err = connectWithKeys(ctx, cfg, keys, route)
	return conn, len(keys.Network.Servers) > 0, err
}

func connectInvited(ctx context.Context, cfg Config) (*mesh.Conn, error) {
	cred, err := cfg.Invitation.Credential(cfg.Agent, cfg.Roles)
	if err != nil {
		return nil, err
	}
	conn, err := enter(ctx, mesh.Options{Credential: cred, Route: cfg.Invitation.Route, Invited: true, Log: cfg.Log})
	if err != nil {
		return nil, err
	}
	// A new invitation may allow less than the last.
	if err := conn.Narrow(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func connectWithKeys(ctx context.Context, cfg Config, keys *admin.Keys, route mesh.Route) (*mesh.Conn, error) {
	asOperator := func(ctx context.Context, do func(*admin.Operator) error) error {
		op, err := keys.Connect(ctx, cfg.Space, route)
		if err != nil {
			return err
		}
		defer op.Close()
		return do(op)
	}
	// The credential keeps every role that the agent has had, so that any later
	// command can answer a request that it took.
	record := filepath.Join(cfg.Home.AgentDir(cfg.Space, cfg.Agent), "roles")
	recorded, missing := admin.ReadSmallFile(record, admin.MaxSmallFile)
	if missing != nil && !errors.Is(missing, os.ErrNotExist) {
		return nil, missing
	}
	had := slices.Compact(slices.Sorted(strings.FieldsSeq(string(recorded))))
	roles := slices.Compact(slices.Sorted(slices.Values(slices.Concat(had, cfg.Roles))))
	cred, err := keys.Issue(cfg.Space, cfg.Agent, roles)
	if err != nil {
		return nil, err
	}
	opts := mesh.Options{Credential: cred, Route: route, Log: cfg.Log}
	opts.MakeRoom = func(ctx context.Context, agent string) (made bool, err error) {
		err = asOperator(ctx, func(op *admin.Operator) error {
			made, err = op.MakeRoom(ctx, agent)
			return err
		})
		return made, err
	}
	opts.UnreadHolds = func(ctx context.Context, agent string) (holds map[string]bool, err error) {
		err = asOperator(ctx, func(op *admin.Operator) error {
			holds, err = op.UnreadHolds(ctx, agent)
			return err
		})
		return holds, err
	}
	opts.SetCaps = func(ctx context.Context) error {
		return asOperator(ctx, func(op *admin.Operator) error { return op.SetCaps(ctx) })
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
	// Appended, since another process may be adding roles of its own.
	file, err := os.OpenFile(record, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	added := slices.DeleteFunc(slices.Clone(roles), func(role string) bool { return slices.Contains(had, role) })
	if len(added) > 0 {
		_, err = file.WriteString(strings.Join(added, "\n") + "\n")
	}
	if err = errors.Join(err, file.Close()); err != nil {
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
