package task

import (
	"context"
	"errors"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
)

// Request is an open or dead anycast request.
type Request struct {
	message.Item
	// State is Stored, Claimed, or Failed for a dead letter.
	State mail.State `json:"state"`
	By    string     `json:"by,omitempty"`
	// Letter is a dead letter's place in its queue.
	Letter uint64 `json:"-"`
}

// mostCounted is how many open requests Queued checks one by one. Any behind those count as open.
const mostCounted = 4096

// Queued returns up to n of a role's oldest open requests, and how many follow them.
func (c *Client) Queued(ctx context.Context, role string, n int) (open []Request, more int, err error) {
	w := queueWalk{c: c, role: role}
	for left := true; left && err == nil && more < mostCounted; left = w.pending > 0 {
		err = w.next(ctx, func(o Offer) bool {
			request := Request{Item: o.Item, State: o.status.State(c.store.Now(), o.Expires)}
			if request.State == mail.Claimed {
				request.By = o.status.by
			}
			switch {
			case o.Fault != nil || request.State != mail.Claimed && request.State != mail.Stored:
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
func (c *Client) DeadLetters(ctx context.Context, role string, visit func(Request)) error {
	source := feed.Requests(role)
	return c.store.Each(ctx, source.Stream, store.Query{Seq: 1, Filter: wire.DeadLetter(role, "*")}, func(s store.Message) {
		var letter DeadLetter
		if wire.Decode(s.Data, &letter) != nil {
			return
		}
		// A holder wrote it, so it is checked as any message is.
		if env, err := wire.Open(wire.Encode(letter.Envelope), letter.Envelope.From); err == nil {
			visit(Request{State: mail.Failed, By: s.Publisher(), Letter: s.Seq, Item: message.Item{
				ID: source.Store.ID(letter.Request), Kind: message.Anycast, Role: role, Time: s.Time,
				From: env.From, Text: env.Text, Attachments: env.Attachments, Depth: env.Depth,
			}})
		}
	})
}

// Discard removes a dead letter, and lets go of its attachments.
func (c *Client) Discard(ctx context.Context, letter Request) error {
	r, err := requestOf(letter.Item)
	if err == nil {
		err = c.mail.HoldDead(ctx, r.Seq, letter.Attachments, true)
	}
	if err != nil && !errors.Is(err, message.Full) {
		return err
	}
	return c.store.Remove(ctx, wire.RoleStream(letter.Role), letter.Letter)
}
