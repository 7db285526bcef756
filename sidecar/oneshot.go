package sidecar

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"

	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
)

// OneShot gives a one-shot command a client: of the name's running sidecar if
// there is one, or else of one inside this process. A command that reads the
// inbox holds the name meanwhile, so that two cannot be shown the same mail.
func OneShot(ctx context.Context, cfg Config, reads bool) (c *client.Client, leave func(), err error) {
	if c, leave, err = openOneShot(ctx, cfg, reads); err != nil {
		return nil, nil, err
	}
	for _, channel := range cfg.Join {
		if _, err := c.Call(ctx, "mesh_join", client.Args{"channel": channel}); err != nil {
			leave()
			return nil, nil, err
		}
	}
	return c, leave, nil
}

func openOneShot(ctx context.Context, cfg Config, reads bool) (*client.Client, func(), error) {
	for {
		holder := readHolder(cfg.Home.AgentDir(cfg.Space, cfg.Agent))
		if conn := holder.dial(ctx); conn != nil {
			if err := holder.checkSettings(ctx, cfg); err != nil {
				return nil, nil, errors.Join(err, conn.Close())
			}
			c := client.New(conn)
			return c, c.Close, nil
		}
		s, err := open(ctx, cfg, reads)
		if held, ok := errors.AsType[*HeldError](err); ok && held.Socket != "" && holder.Socket == "" {
			continue // a sidecar has just started
		} else if err != nil {
			return nil, nil, err
		}
		if reads && s.shared {
			err = s.Conn.Directory.CheckName(ctx)
		}
		if err := cmp.Or(err, s.addRoles(ctx)); err != nil {
			s.Close()
			return nil, nil, err
		}
		ours, theirs := net.Pipe()
		s.serving.Go(func() { s.Serve(theirs) })
		c := client.New(ours)
		return c, func() { c.Close(); s.Close() }, nil
	}
}

// checkSettings checks the settings that a running sidecar cannot take from a one-shot command, and applies those that live on the broker.
func (h Holder) checkSettings(ctx context.Context, cfg Config) error {
	for _, role := range cfg.Roles {
		if !slices.Contains(h.Roles, role) {
			return message.Conflict.Errorf("%s is running without role %s, as process %d; restart it with --role %[2]s", cfg.Agent, role, h.PID)
		}
	}
	if cfg.Limits == (admin.Limits{}) {
		return nil
	}
	s, err := open(ctx, cfg, false)
	if err == nil {
		s.Close()
	}
	return err
}

func (s *Sidecar) addRoles(ctx context.Context) error {
	if len(without(s.cfg.Roles, s.Conn.Directory.Card().Roles)) == 0 {
		return nil
	}
	return s.Conn.Directory.UpdateCard(ctx, func(card *directory.Card) {
		card.Roles = union(card.Roles, s.cfg.Roles)
	})
}
