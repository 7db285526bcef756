package task

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
)

// DeadLetter is a request that used up its tries.
type DeadLetter struct {
	Request  uint64        `msgpack:"request"`
	Envelope wire.Envelope `msgpack:"envelope"`
}

// Schema implements wire.Record.
func (DeadLetter) Schema() wire.Schema { return wire.DeadLetterSchema }

func (c *Client) makeDeadLetter(ctx context.Context, r Ref, o Offer) error {
	letter := DeadLetter{r.Seq, wire.Envelope{From: o.From, Text: o.Text, Attachments: o.Attachments, Depth: o.Depth}}
	if _, err := c.store.Put(ctx, wire.DeadLetter(r.Role, c.store.Agent()), letter, store.Once("dead."+o.ID)); err != nil {
		return err
	}
	if err := c.mail.HoldDead(ctx, r.Seq, o.Attachments, false); err != nil && !errors.Is(err, message.Full) {
		return err
	}
	text := fmt.Sprintf("Request %s to role %s was taken %d times and never answered. It is kept as a dead letter.", o.ID, r.Role, o.status.Tries)
	_, err := c.finish(ctx, r, o.status, mail.Draft{Outcome: message.Dead, Text: text}, rand.Text())
	return err
}

// finish tells the asker first: after a crash the request is then done twice, not never.
func (c *Client) finish(ctx context.Context, r Ref, s Status, d mail.Draft, nonce string) (mail.Sent, error) {
	sent, err := c.tellAsker(ctx, r, d, nonce)
	var tidy error
	switch {
	case err == nil:
		_, tidy = c.store.Put(ctx, wire.Claim(r.Role, wire.Token(r.Seq), c.store.Agent()), ClaimRecord{Outcome: d.Outcome, Tries: s.Tries})
		if s.Outcome == Held && s.by != c.store.Agent() {
			c.nudge(r.Role) // so that the claimant stops
		}
	case errors.Is(err, message.Conflict):
		err = message.Conflict.Errorf("request %s already has its answer, so this one was not sent", r.id())
	default:
		return sent, err
	}
	if tidy = cmp.Or(tidy, c.store.Remove(ctx, wire.RoleStream(r.Role), r.Seq)); tidy != nil {
		c.store.Log.Warn("an answered request is still queued", "id", r.id(), "err", tidy)
	}
	return sent, err
}

// CheckNotEnded fails if a message that cannot be found was a request to one of the agent's roles.
// The holder's own copy would say so, but a fault can lose that.
func (c *Client) CheckNotEnded(ctx context.Context, ref message.Ref) error {
	i := slices.IndexFunc(c.store.Roles(), func(role string) bool { return feed.Requests(role).Store == ref.Store })
	if i < 0 {
		return nil
	}
	s, err := c.status(ctx, Ref{c.store.Roles()[i], "*", ref.Seq})
	if err != nil || s.revision == 0 {
		return err
	}
	return message.Conflict.Errorf("request %s has ended, so nothing was done", ref.ID())
}

// Answer completes or declines a request. The claim may have lapsed: the first answer counts.
func (c *Client) Answer(ctx context.Context, to message.Item, d mail.Draft, nonce string) (mail.Sent, error) {
	r, err := requestOf(to)
	if err != nil {
		return mail.Sent{}, err
	}
	if !slices.Contains(c.store.Roles(), r.Role) {
		return mail.Sent{}, message.Denied.Errorf("only a holder of role %s can answer request %s", r.Role, r.id())
	}
	s, err := c.status(ctx, r)
	if err != nil {
		return mail.Sent{}, err
	}
	if s.End != "" {
		return mail.Sent{}, s.over(r)
	}
	// A claim would have outlasted the record of an ending.
	if s.revision == 0 {
		if forgotten, err := c.forgottenEnding(ctx, to.Time); forgotten || err != nil {
			return mail.Sent{}, cmp.Or(err, Status{End: message.Expired}.over(r))
		}
	}
	if d.Outcome != message.Declined {
		d.Outcome = cmp.Or(d.Outcome, message.Done)
		return c.finish(ctx, r, s, d, nonce)
	}
	if s.claimed(c.store.Now()) && s.by != c.store.Agent() {
		return mail.Sent{}, message.Conflict.Errorf("request %s has already passed to %s", r.id(), s.by)
	}
	_, err = c.store.Put(ctx, wire.Claim(r.Role, wire.Token(r.Seq), c.store.Agent()), ClaimRecord{Outcome: message.Declined, Tries: s.Tries})
	c.nudge(r.Role)
	return mail.Sent{ID: r.id(), Kind: message.Anycast, To: r.Role}, err
}
