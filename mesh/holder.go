package mesh

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// Offer is a request that the agent could claim.
type Offer struct {
	Record
	standing standing
}

// Queue is one holder's view of a role's requests.
type Queue struct {
	// Offers is the oldest of the Waiting requests.
	Offers  []Offer
	Waiting int
	// First is the sequence below which every request has ended.
	First uint64
	// Mine counts requests that an earlier process under this name saw and still holds.
	Mine int
	// Recheck, unless zero, is when a claim may lapse or a pause end.
	Recheck time.Time
}

// Survey looks at the head of a role's queue, passing over the requests for
// which skip is true. It also ends those that have expired or used up their tries.
func (c *Conn) Survey(ctx context.Context, role string, skip func(Record) bool) (Queue, error) {
	var q Queue
	info, err := c.info(ctx, wire.RoleStream(role)) // which also sets the clock that claims lapse by
	if q.First = info.State.FirstSeq; err != nil || info.State.Msgs == 0 {
		return q, err
	}
	for after := uint64(0); ; {
		page, all, err := c.queued(ctx, role, after, 32)
		if err != nil {
			return q, err
		}
		for i, r := range page.Records {
			if !skip(r) {
				c.weigh(ctx, &q, request{role, r.From, r.Seq}, Offer{r, all[i]})
			}
		}
		if len(q.Offers) > 0 || page.Pending == 0 {
			q.Waiting = len(q.Offers) + page.Pending
			return q, nil
		}
		after = page.Last
	}
}

// queued returns a stretch of a role's queue, with the standing of each request.
func (c *Conn) queued(ctx context.Context, role string, after uint64, n int) (Page, []standing, error) {
	page, err := c.Fetch(ctx, Requests(role), after, n, pageBytes)
	if err != nil {
		return page, nil, err
	}
	reqs := make([]request, len(page.Records))
	for i, r := range page.Records {
		reqs[i] = request{role, r.From, r.Seq}
	}
	all, err := c.standings(ctx, reqs...)
	return page, all, err
}

// weigh adds one request to the view, or ends it.
func (c *Conn) weigh(ctx context.Context, q *Queue, r request, o Offer) {
	s, now, me := o.standing, c.Now(), c.Agent()
	recheck := func(at time.Time) {
		if at = time.Now().Add(at.Sub(now)); q.Recheck.IsZero() || at.Before(q.Recheck) {
			q.Recheck = at
		}
	}
	var err error
	switch {
	case errors.Is(o.Fault, ErrNewer):
	case o.Fault != nil || s.end != "":
		err = c.remove(ctx, wire.RoleStream(r.role), r.seq)
	case s.claimed(now) && (s.by != me || s.Seen):
		recheck(s.at.Add(claimLife))
		if s.by == me {
			q.Mine++
		}
	case s.Tries >= message.MaxTries:
		err = c.bury(ctx, r, o)
	case now.After(o.Expires):
		_, err = c.finish(ctx, r, s, expiryNotice(r), rand.Text())
	case slices.Contains(s.decliners, me):
	case s.by == me && now.Before(s.at.Add(s.Pause)):
		recheck(s.at.Add(s.Pause))
	default:
		o.Deliveries, o.Redelivered = s.Tries+1, s.revision != 0
		q.Offers = append(q.Offers, o)
	}
	// One asker's full mailbox must not hold up the requests behind it.
	if err != nil && !errors.Is(err, message.Conflict) {
		c.opts.Log.Warn("a request could not be ended", "id", o.ID, "err", err)
		recheck(now.Add(claimLife))
	}
}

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
	i := slices.IndexFunc(c.opts.Roles, func(role string) bool { return Requests(role).store == ref.Store })
	if i < 0 {
		return nil
	}
	s, err := c.standing(ctx, request{c.opts.Roles[i], "*", ref.Seq})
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
	if !slices.Contains(c.opts.Roles, r.role) {
		return Sent{}, message.Denied.Errorf("only a holder of role %s can answer request %s", r.role, r.id())
	}
	s, err := c.standing(ctx, r)
	if err != nil {
		return Sent{}, err
	}
	if s.end != "" {
		return Sent{}, s.over(r)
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
