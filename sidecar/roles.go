package sidecar

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/meshmail/meshmail/mesh/admin"
)

// The home records every role that an agent has had. Its credential keeps them
// all, so that any later command can answer a request that it took.
func rolesFile(cfg Config) string {
	return filepath.Join(cfg.Home.AgentDir(cfg.Space, cfg.Agent), "roles")
}

// layoutFile exists once the agent has been set up with today's streams and subjects.
func layoutFile(cfg Config) string { return rolesFile(cfg) + ".layout-" + admin.Layout }

// recordedRoles returns the agent's record of roles. known is false if the agent was never set up.
func recordedRoles(cfg Config) (roles []string, known bool, err error) {
	roles, err = admin.AddToList(rolesFile(cfg), 0)
	if errors.Is(err, os.ErrNotExist) {
		return nil, false, nil
	}
	return union(roles), true, err
}

func union(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}

// provision sets the agent up with its roles, and records those that it had not had.
func provision(ctx context.Context, op *admin.Operator, cfg Config, had []string) error {
	if err := op.Provision(ctx, cfg.Agent, union(had, cfg.Roles), cfg.Limits); err != nil {
		return err
	}
	_, err := admin.AddToList(rolesFile(cfg), 0, append(without(cfg.Roles, had), "")...) // the empty word makes the file
	return cmp.Or(err, os.WriteFile(layoutFile(cfg), nil, 0o600))
}

func without(names, left []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(left, name) })
}

// HoldRoles replaces the roles whose requests the agent takes. Requests that it holds stay its own.
func (s *Sidecar) HoldRoles(ctx context.Context, roles []string) error {
	s.changingRoles.Lock()
	defer s.changingRoles.Unlock()
	if len(without(roles, s.Conn.Store.Roles())) > 0 {
		if err := s.allowRoles(ctx, roles); err != nil {
			return err
		}
	}
	if err := s.Inbox.SetRoles(ctx, roles); err != nil || s.name == nil {
		return err
	}
	s.name.holder.Roles = roles
	return s.name.saveHolder()
}

// allowRoles widens the agent's credential, which only the home's keys can do.
func (s *Sidecar) allowRoles(ctx context.Context, roles []string) error {
	cfg, had := s.cfg, s.Conn.Store.Roles()
	if cfg.Roles, cfg.Limits = roles, (admin.Limits{}); cfg.Invitation != nil {
		_, err := cfg.Invitation.Credential(cfg.Agent, roles)
		return err
	}
	keys, route, err := keysAndRoute(cfg)
	if err != nil {
		return err
	}
	if err := operate(ctx, keys, cfg.Space, route, func(op *admin.Operator) error { return provision(ctx, op, cfg, had) }); err != nil {
		return err
	}
	cred, err := keys.Issue(cfg.Space, cfg.Agent, union(had, roles))
	if err != nil {
		return err
	}
	return s.Conn.Store.Reissue(ctx, cred)
}
