package mesh

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// This file is what an onlooker needs of the insides; package observe puts it together.

// As returns the connection acting under another name, which only the operator's
// credential allows. It is for a call or two, and is not to be closed.
func (c *Conn) As(agent string) *Conn {
	if agent == c.Agent() {
		return c
	}
	other := &Conn{opts: c.opts, nc: c.nc, js: c.js, clustered: c.clustered, absent: c.absent}
	other.opts.Agent = agent
	other.skew.Store(c.skew.Load())
	other.credential.Store(c.credential.Load())
	other.relink()
	return other
}

// InUse reports whether the space has been set up.
func (c *Conn) InUse(ctx context.Context) (bool, error) {
	_, err := c.info(ctx, wire.Directory)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return false, nil
	}
	return true, err
}

// AllRoles returns the names of the space's roles, in order.
func (c *Conn) AllRoles(ctx context.Context) ([]string, error) { return c.names(ctx, wire.RoleEntry) }

// Positions returns every agent's read position. It takes the operator's credential.
func (c *Conn) Positions(ctx context.Context) (map[string]Position, error) {
	all := map[string]Position{}
	return all, c.each(ctx, wire.Positions, query{Seq: 1, Filter: wire.Position("*")}, func(s stored) {
		var p Position
		if wire.Decode(s.data, &p) == nil {
			all[s.publisher()] = p
		}
	})
}

// Request is an open or dead anycast request.
type Request struct {
	message.Item
	// State is Stored, Claimed, or Failed for a dead letter.
	State State  `json:"state"`
	By    string `json:"by,omitempty"`
	// Letter is a dead letter's place in its queue.
	Letter uint64 `json:"-"`
}

// mostCounted is how many open requests Queued checks one by one. Any behind those count as open.
const mostCounted = 4096

// Queued returns up to n of a role's oldest open requests, and how many follow them.
func (c *Conn) Queued(ctx context.Context, role string, n int) (open []Request, more int, err error) {
	w := queueWalk{c: c, role: role}
	for left := true; left && err == nil && more < mostCounted; left = w.pending > 0 {
		err = w.next(ctx, func(o Offer) bool {
			request := Request{Item: o.Item, State: o.standing.state(c.Now(), o.Expires)}
			if request.State == Claimed {
				request.By = o.standing.by
			}
			switch {
			case o.Fault != nil || request.State != Claimed && request.State != Stored:
			case len(open) < n:
				open = append(open, request)
			default:
				more++
			}
			return false
		})
	}
	return open, more + w.pending, err
}

// DeadLetters calls visit on each of a role's dead letters, oldest first.
func (c *Conn) DeadLetters(ctx context.Context, role string, visit func(Request)) error {
	feed := Requests(role)
	return c.each(ctx, feed.stream, query{Seq: 1, Filter: wire.DeadLetter(role, "*")}, func(s stored) {
		var letter deadLetter
		if wire.Decode(s.data, &letter) != nil {
			return
		}
		// A holder wrote it, so it is checked as any message is.
		if env, err := wire.Open(wire.Encode(letter.Envelope), letter.Envelope.From); err == nil {
			visit(Request{State: Failed, By: s.publisher(), Letter: s.seq, Item: message.Item{
				ID: feed.store.ID(letter.Request), Kind: message.Anycast, Role: role, Time: s.time,
				From: env.From, Text: env.Text, Attachments: env.Attachments, Depth: env.Depth,
			}})
		}
	})
}

// Discard removes a dead letter, and lets go of its attachments.
func (c *Conn) Discard(ctx context.Context, letter Request) error {
	r, err := requestOf(letter.Item)
	if err == nil {
		err = c.holdDead(ctx, r.seq, letter.Attachments, true)
	}
	if err != nil && !errors.Is(err, message.Full) {
		return err
	}
	return c.remove(ctx, wire.RoleStream(letter.Role), letter.Letter)
}

// Tally counts a feed's messages by subject.
func (c *Conn) Tally(ctx context.Context, f Feed) (map[string]uint64, error) {
	var info jetstream.StreamInfo
	err := c.api(ctx, wire.Info(f.stream), map[string]string{"subjects_filter": f.filter}, &info)
	return info.State.Subjects, err
}
