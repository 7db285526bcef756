package meshtools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/tools"
	"github.com/meshmail/meshmail/tools/inbox"
)

// Pulse is the agent's answer to a roster's ping.
func (a *Agent) Pulse() mesh.Pulse { return a.pulse(a.Inbox.Glance()) }

func (a *Agent) pulse(state inbox.State) mesh.Pulse {
	p := a.Host()
	p.Unread, p.Wakes = state.Unread.Mail+state.Unread.Mentions, p.Wakes || state.Readers > 0
	if !state.Oldest.IsZero() {
		p.Oldest = a.Conn.Now().Sub(state.Oldest)
	}
	return p
}

func backlog(p mesh.Pulse) string {
	text := fmt.Sprintf("%d unread, the oldest for %s", p.Unread, framing.Age(p.Oldest))
	if !p.Wakes {
		text += ", and nothing will wake it"
	} else if p.Slowed {
		text += ", and the loop guard is delaying its wakes"
	}
	return text
}

type peerData struct {
	Name     string    `json:"name"`
	Roles    []string  `json:"roles"`
	Online   bool      `json:"online"`
	Status   string    `json:"status"`
	Activity string    `json:"activity"`
	LastSeen time.Time `json:"lastSeen"`
	mesh.Place
	// These are known only of an agent that answers.
	Unread              *int     `json:"unread,omitempty"`
	OldestUnreadSeconds *float64 `json:"oldestUnreadSeconds,omitempty"`
	Wakes               *bool    `json:"wakes,omitempty"`
}

func (s Session) roster(ctx context.Context, _ struct{}) (tools.Result, error) {
	peers, err := s.Conn.Roster(ctx)
	if errors.Is(err, message.Unreachable) {
		err = fmt.Errorf("the roster is unknown, so do not take anyone for gone: %w", err)
	}
	now := s.Conn.Now().UTC()
	list := make([]peerData, len(peers))
	var online, offline []string
	for i, p := range peers {
		d := peerData{
			Name: p.Name, Roles: append([]string{}, p.Roles...), Online: p.Online, LastSeen: p.Written, Activity: p.Activity,
		}
		row := p.Name
		if p.Name == s.Conn.Agent() {
			row += " (you)"
			d.Online, p.Pulse = true, new(s.Pulse())
		}
		if len(p.Roles) > 0 {
			row += ", role " + someOf(p.Roles)
		}
		var detail string
		switch d.Status = p.Presence(); {
		case p.Pulse != nil:
			d.LastSeen = now
			d.Unread, d.OldestUnreadSeconds, d.Wakes = &p.Pulse.Unread, new(p.Pulse.Oldest.Seconds()), &p.Pulse.Wakes
			if p.Pulse.Unread > 0 {
				detail = "; " + backlog(*p.Pulse)
			}
		case !p.Online:
			detail = ", last seen " + framing.Age(now.Sub(p.Written)) + " ago"
		}
		row += ": " + framing.Line(d.Status) + detail
		if d.Place = p.Where(); d.Folder != "" {
			row += fmt.Sprintf("; in %q", framing.Line(d.Folder))
		}
		if d.Branch != "" {
			row += fmt.Sprintf(" on %q", framing.Line(d.Branch))
		}
		if d.Activity != "" {
			row += "\n" + framing.Body(framing.Line(d.Activity))
		}
		if list[i] = d; d.Online {
			online = append(online, row)
		} else {
			offline = append(offline, row)
		}
	}
	heading := fmt.Sprintf("%s in space %s, %d online.", framing.Plural(len(peers), "agent"), s.Conn.Space(), len(online))
	return tools.Result{Text: framing.List(heading, append(online, offline...), s.Budget), Data: map[string]any{"agents": list}}, err
}

type statusArgs struct {
	Status    *string `json:"status,omitempty" max:"32" jsonschema:"such as working, waiting or idle"`
	Activity  *string `json:"activity,omitempty" max:"200" jsonschema:"what you are doing, for the roster"`
	Attention *string `json:"attention,omitempty" enum:"open,dnd,focus" jsonschema:"ordinary posts wake you (open), wait (dnd, default), or are held back until focus ends"`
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

func (s Session) status(ctx context.Context, args statusArgs) (tools.Result, error) {
	if args != (statusArgs{}) {
		err := s.Inbox.Update(ctx, func(card *mesh.Card) {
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
	card, pulse := s.Conn.Card(), s.pulse(state)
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
	return tools.Result{Text: framing.List(heading, d.rows(pulse), s.Budget), Data: d}, nil
}

func (d statusData) rows(pulse mesh.Pulse) []string {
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
