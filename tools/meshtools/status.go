package meshtools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/inbox"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/tools"
)

type statusArgs struct {
	Status    *string  `json:"status,omitempty" max:"32" jsonschema:"such as working, waiting or idle"`
	Activity  *string  `json:"activity,omitempty" max:"200" jsonschema:"what you are doing, for the roster"`
	Attention *string  `json:"attention,omitempty" enum:"open,dnd,focus" jsonschema:"ordinary posts wake you (open), wait (dnd, default), or are held back until focus ends"`
	Name      string   `json:"name,omitempty" jsonschema:"take a new name, if your user gives you one"`
	Roles     []string `json:"roles,omitempty" max:"32" jsonschema:"replace the roles whose requests you take"`
}

type statusData struct {
	Agent     string   `json:"agent"`
	Space     string   `json:"space"`
	Roles     []string `json:"roles"`
	Channels  []string `json:"channels"`
	Connected bool     `json:"connected"`
	Status    string   `json:"status"`
	Activity  string   `json:"activity"`
	Attention string   `json:"attention"`

	Unread              inbox.Counts `json:"unread"`
	OldestUnreadSeconds float64      `json:"oldestUnreadSeconds"`
	Wakes               bool         `json:"wakes"`
	Holding             []string     `json:"holding"`
	SetAside            int          `json:"setAside"`
	NeedUpgrade         int          `json:"needUpgrade"`
}

// become takes the name and roles that are given, and returns the session that has them.
func (s Session) become(ctx context.Context, args statusArgs) (_ Session, moved string, err error) {
	roles, err := message.ParseNames("role", args.Roles)
	if err != nil {
		return s, "", err
	}
	name, err := message.ParseName("agent", cmp.Or(args.Name, s.Conn.Agent()))
	switch {
	case err != nil || name == s.Conn.Agent():
	case s.Rename == nil:
		err = message.Invalid.Errorf("only an agent on MCP can change its name while it runs: start this one with --as %s. Nothing was done", name)
	default:
		s, moved, err = s.Rename(ctx, name)
	}
	if err != nil || args.Roles == nil {
		return s, moved, err
	}
	if err = s.SetRoles(ctx, roles); err != nil && moved != "" {
		err = fmt.Errorf("you are now %s, with the roles that you had: %w", name, err)
	}
	return s, moved, err
}

func (s Session) status(ctx context.Context, args statusArgs) (tools.Result, error) {
	s, moved, err := s.become(ctx, args)
	if err != nil {
		return tools.Result{}, err
	}
	if args.Status != nil || args.Activity != nil || args.Attention != nil {
		err := s.Inbox.Update(ctx, func(card *directory.Card) {
			card.Status, card.Activity = *cmp.Or(args.Status, &card.Status), *cmp.Or(args.Activity, &card.Activity)
			card.Attention = *cmp.Or(args.Attention, &card.Attention)
		})
		if err != nil {
			return tools.Result{}, err
		}
	}
	if args.Status != nil {
		s.Say(*args.Status)
	}
	state, err := s.Inbox.State(ctx)
	if err != nil && !errors.Is(err, message.Unreachable) {
		return tools.Result{}, err
	}
	card, pulse := s.Conn.Directory.Card(), s.pulse(state)
	d := statusData{
		Agent: s.Conn.Agent(), Space: s.Conn.Space(), Roles: append([]string{}, card.Roles...),
		Channels: append([]string{}, slices.Sorted(maps.Keys(card.Channels))...), Connected: err == nil,
		Status: cmp.Or(pulse.Status, card.Status), Activity: card.Activity, Attention: s.Inbox.Attention(),
		Unread: state.Unread, OldestUnreadSeconds: pulse.Oldest.Seconds(), Wakes: pulse.Wakes,
		Holding: append([]string{}, state.Holding...), SetAside: state.Junk, NeedUpgrade: state.Newer,
	}
	heading := fmt.Sprintf("You are %s in space %s, connected.", d.Agent, d.Space)
	if err != nil {
		heading = fmt.Sprintf("You are %s in space %s, not connected: %s.", d.Agent, d.Space, framing.Line(err.Error()))
	}
	return tools.Result{Text: framing.List(strings.TrimSpace(heading+" "+moved), d.rows(pulse), s.Budget), Data: d}, nil
}

func (d statusData) rows(pulse directory.Pulse) []string {
	rows := []string{fmt.Sprintf("Unread: %d mail, %d mentions, %d posts, %d replay.", d.Unread.Mail, d.Unread.Mentions, d.Unread.Posts, d.Unread.Replay)}
	add := func(when bool, label, value string) {
		if when {
			rows = append(rows, label+": "+framing.Line(value))
		}
	}
	add(pulse.Unread > 0, "Backlog", backlog(pulse))
	add(true, "Attention", d.Attention)
	add(d.Status != "", "Status", d.Status)
	add(d.Activity != "", "Activity", d.Activity)
	add(len(d.Roles) > 0, "Roles", someOf(d.Roles))
	add(len(d.Channels) > 0, "Channels", someOf(d.Channels))
	add(len(d.Holding) > 0, "Requests that await your reply", strings.Join(d.Holding, ", "))
	add(d.SetAside > 0, "Set aside as junk", framing.Plural(d.SetAside, "message"))
	add(d.NeedUpgrade > 0, "Unread until you upgrade meshmail", framing.Plural(d.NeedUpgrade, "message"))
	return rows
}
