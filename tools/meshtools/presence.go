package meshtools

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/inbox"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/tools"
)

// Pulse is the agent's answer to a roster's ping.
func (a *Agent) Pulse() directory.Pulse { return a.pulse(a.Inbox.KnownState()) }

func (a *Agent) pulse(state inbox.State) directory.Pulse {
	p := a.Host()
	p.Unread, p.Wakes = state.Unread.Mail+state.Unread.Mentions, p.Wakes || state.Readers > 0
	if !state.Oldest.IsZero() {
		p.Oldest = a.Conn.Now().Sub(state.Oldest)
	}
	return p
}

func backlog(p directory.Pulse) string {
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
	directory.Place
	// These are known only of an agent that answers.
	Unread              *int     `json:"unread,omitempty"`
	OldestUnreadSeconds *float64 `json:"oldestUnreadSeconds,omitempty"`
	Wakes               *bool    `json:"wakes,omitempty"`
}

func (s Session) roster(ctx context.Context, _ struct{}) (tools.Result, error) {
	peers, err := s.Conn.Directory.Roster(ctx)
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
