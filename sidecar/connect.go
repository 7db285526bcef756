package sidecar

import (
	"context"
	"errors"
	"os"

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
	keys, route, err := keysAndRoute(cfg)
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

// keysAndRoute returns the home's keys and the way to its mesh, starting the local broker if that is it.
func keysAndRoute(cfg Config) (*admin.Keys, mesh.Route, error) {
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
		if conn, err = ConnectInvited(ctx, cfg); err != nil {
			return nil, true, err
		}
		// A new invitation may allow less than the last.
		if err := conn.Directory.DropUnallowed(ctx); err != nil {
			conn.Close()
			return nil, true, err
		}
		return conn, true, nil
	}
	keys, route, err := keysAndRoute(cfg)
	if err != nil {
		return nil, false, err
	}
	conn, err = connectWithKeys(ctx, cfg, keys, route)
	return conn, len(keys.Network.Servers) > 0, err
}

// ConnectInvited connects as cfg's agent with its invitation, and changes nothing.
func ConnectInvited(ctx context.Context, cfg Config) (*mesh.Conn, error) {
	cred, err := cfg.Invitation.Credential(cfg.Agent, cfg.Roles)
	if err != nil {
		return nil, err
	}
	return connectAndLoadCard(ctx, mesh.Options{Credential: cred, Route: cfg.Invitation.Route, Invited: true, Log: cfg.Log})
}

func connectWithKeys(ctx context.Context, cfg Config, keys *admin.Keys, route mesh.Route) (*mesh.Conn, error) {
	asOperator := func(ctx context.Context, do func(*admin.Operator) error) error {
		return operate(ctx, keys, cfg.Space, route, do)
	}
	had, known, err := recordedRoles(cfg)
	if err != nil {
		return nil, err
	}
	roles := union(had, cfg.Roles)
	cred, err := keys.Issue(cfg.Space, cfg.Agent, roles)
	if err != nil {
		return nil, err
	}
	opts := mesh.Options{Credential: cred, Route: route, Log: cfg.Log}
	opts.MakeRoom = func(ctx context.Context, agent string) (made bool, err error) {
		err = asOperator(ctx, func(op *admin.Operator) error {
			made, err = op.Mail.MakeRoom(ctx, agent)
			return err
		})
		return made, err
	}
	opts.UnreadHolds = func(ctx context.Context, agent string) (holds map[string]bool, err error) {
		err = asOperator(ctx, func(op *admin.Operator) error {
			holds, err = op.Mail.UnreadHolds(ctx, agent)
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
	setUp := func(op *admin.Operator) error { return provision(ctx, op, cfg, had) }
	if known && len(roles) == len(had) && cfg.Limits == (admin.Limits{}) {
		if _, err := os.Stat(layoutFile(cfg)); err != nil {
			_ = asOperator(ctx, setUp) // its mail can be read without, as on a full disk, and the next start tries again
		}
		if conn, err := connectAndLoadCard(ctx, opts); !errors.Is(err, message.Denied) && !errors.Is(err, message.NotFound) {
			return conn, err
		}
	}
	if err := asOperator(ctx, setUp); err != nil {
		return nil, err
	}
	return connectAndLoadCard(ctx, opts)
}

func operate(ctx context.Context, keys *admin.Keys, space string, route mesh.Route, do func(*admin.Operator) error) error {
	op, err := keys.Connect(ctx, space, route)
	if err != nil {
		return err
	}
	defer op.Close()
	return do(op)
}

func connectAndLoadCard(ctx context.Context, opts mesh.Options) (*mesh.Conn, error) {
	conn, err := mesh.Connect(opts)
	if err != nil {
		return nil, err
	}
	if err := conn.Directory.LoadCard(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}
