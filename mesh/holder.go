package mesh

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// deadLetter is a request that used up its tries.
type deadLetter struct {
	Request  uint64        `msgpack:"request"`
	Envelope wire.Envelope `msgpack:"envelope"`
}

func (c *Conn) bury(ctx context.Context, r request, o Offer) error {
	letter := deadLetter{r.seq, wire.Envelope{From: o.From, Text: o.Text, Attachments: o.Attachments, Depth: o.Depth}}
	if _, err := c.put(ctx, wire.DeadLetter(r.role, c.Agent()), letter, jetstream.WithMsgID("dead."+o.ID)); err != nil {
		return err
	}
	if err := c.holdDead(ctx, r.seq, o.Attachments, false); err != nil && !errors.Is(err, message.Full) {
		return err
	}
	text := fmt.Sprintf("Request %s to role %s was taken %d times and never answered. It is kept as a dead letter.", o.ID, r.role, o.standing.Tries)
	_, err := c.finish(ctx, r, o.standing, Draft{Outcome: message.Dead, Text: text}, rand.Text())
	return err
}

// finish tells the asker first: after a crash the request is then done twice, not never.
func (c *Conn) finish(ctx context.Context, r request, s standing, d Draft, nonce string) (Sent, error) {
	sent, err := c.tellAsker(ctx, r, d, nonce)
	var tidy error
	switch {
	case err == nil:
		_, tidy = c.put(ctx, wire.Claim(r.role, wire.Token(r.seq), c.Agent()), word{Says: d.Outcome, Tries: s.Tries})
		if s.Says == held && s.by != c.Agent() {
			c.nudge(r.role) // so that the claimant stops
		}
	case errors.Is(err, message.Conflict):
		err = message.Conflict.Errorf("request %s already has its answer, so this one was not sent", r.id())
	default:
		return sent, err
	}
	if tidy = cmp.Or(tidy, c.remove(ctx, wire.RoleStream(r.role), r.seq)); tidy != nil {
		c.opts.Log.Warn("an answered request is still queued", "id", r.id(), "err", tidy)
	}
	return sent, err
}

// Ended fails if a message that cannot be found was a request to one of the agent's roles.
// The holder's own copy would say so, but a fault can lose that.
func (c *Conn) Ended(ctx context.Context, ref message.Ref) error {
	i := slices.IndexFunc(c.Roles(), func(role string) bool { return Requests(role).store == ref.Store })
	if i < 0 {
		return nil
	}
	s, err := c.standing(ctx, request{c.Roles()[i], "*", ref.Seq})
	if err != nil || s.revision == 0 {
		return err
	}
	return message.Conflict.Errorf("request %s has ended, so nothing was done", ref.ID())
}

// answer completes or declines a request. The claim may have lapsed: the first answer counts.
func (c *Conn) answer(ctx context.Context, to message.Item, d Draft, nonce string) (Sent, error) {
	r, err := requestOf(to)
	if err != nil {
		return Sent{}, err
	}
	if !slices.Contains(c.Roles(), r.role) {
		return Sent{}, message.Denied.Errorf("only a holder of role %s can answer request %s", r.role, r.id())
	}
	s, err := c.standing(ctx, r)
	if err != nil {
		return Sent{}, err
	}
	if s.end != "" {
		return Sent{}, s.over(r)
	}
	// A claim would have outlasted the record of an ending.
	if s.revision == 0 {
		if forgotten, err := c.forgottenEnding(ctx, to.Time); forgotten || err != nil {
			return Sent{}, cmp.Or(err, standing{end: message.Expired}.over(r))
		}
	}
	if d.Outcome != message.Declined {
		d.Outcome = cmp.Or(d.Outcome, message.Done)
		return c.finish(ctx, r, s, d, nonce)
	}
	if s.claimed(c.Now()) && s.by != c.Agent() {
		return Sent{}, message.Conflict.Errorf("request %s has already passed to %s", r.id(), s.by)
	}
	_, err = c.put(ctx, wire.Claim(r.role, wire.Token(r.seq), c.Agent()), word{Says: message.Declined, Tries: s.Tries})
	c.nudge(r.role)
	return Sent{ID: r.id(), Kind: message.Anycast, To: r.role}, err
}
