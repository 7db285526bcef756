package task

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
)

// DeadlineTrack names the track that holds the places in an agent's log whose requests have ended.
const DeadlineTrack = "deadlines"

// Deadline is when one of the agent's requests expires. The asker watches its
// own, since a role may have no holder running.
type Deadline struct {
	Role    string        `msgpack:"role"`
	Request uint64        `msgpack:"request"`
	In      time.Duration `msgpack:"in"`
	// Seq is the deadline's place in the agent's log, and At is when it falls.
	Seq uint64    `msgpack:"-"`
	At  time.Time `msgpack:"-"`
	// After is a place in the log with no other unsettled deadline between it and Seq.
	After uint64 `msgpack:"-"`
}

// Schema implements wire.Record.
func (Deadline) Schema() wire.Schema { return wire.DeadlineSchema }

// Deadlines returns the next deadlines after a place in the agent's log, passing over
// those in settled. It also returns the place that it reached, and whether more may follow.
func (c *Client) Deadlines(ctx context.Context, settled feed.Spans, after uint64) (page []Deadline, last uint64, more bool, err error) {
	const most = 256
	from := settled.Skip(after)
	gap := settled.Gaps(from, from+most)[0] // so as not to read far into the next settled span
	b, err := c.store.Get(ctx, wire.LogStream(c.store.Agent()), store.Query{Seq: from + 1, Filter: wire.Due(c.store.Agent()), Batch: int(gap.UpTo - gap.After)})
	last = max(after, b.Last)
	for _, s := range b.Msgs {
		var d Deadline
		if !settled.Has(s.Seq) && wire.Decode(s.Data, &d) == nil {
			d.Seq, d.At, d.After = s.Seq, s.Time.Add(d.In), after
			page, after = append(page, d), s.Seq
		}
	}
	return page, last, b.Pending > 0, err
}

func (c *Client) requestsOf(deadlines []Deadline) []Ref {
	reqs := make([]Ref, len(deadlines))
	for i, d := range deadlines {
		reqs[i] = Ref{d.Role, c.store.Agent(), d.Request}
	}
	return reqs
}

// States returns how far the request of each deadline has got. It is Expired only
// for a request that still needs Expire, and "" for any that has ended.
func (c *Client) States(ctx context.Context, deadlines []Deadline) ([]mail.State, error) {
	all, err := c.Statuses(ctx, c.requestsOf(deadlines)...)
	states := make([]mail.State, len(all))
	var newest time.Time
	for i, s := range all {
		if s.End == "" {
			states[i] = s.State(c.store.Now(), deadlines[i].At)
		}
		if sent := deadlines[i].At.Add(-deadlines[i].In); (states[i] == "" || states[i] == mail.Expired) && sent.After(newest) {
			newest = sent
		}
	}
	if err == nil && !newest.IsZero() {
		c.recordSettled(ctx, newest)
	}
	return states, err
}

// recordSettled moves the card's Settled up to the time of a request whose ending the agent knows of.
func (c *Client) recordSettled(ctx context.Context, sent time.Time) {
	if c.directory.Card().Settled >= sent.UnixNano() {
		return
	}
	if err := c.directory.UpdateCard(ctx, func(card *directory.Card) { card.Settled = max(card.Settled, sent.UnixNano()) }); err != nil {
		c.store.Log.Debug("an ending was not noted on the card", "err", err)
	}
}

// mayHaveEnded is forgottenEnding for a holder, which cannot know what --keep was since the request was sent.
// An asker that it stays silent to still has its own deadline.
func (c *Client) mayHaveEnded(ctx context.Context, asker string, sent time.Time) (bool, error) {
	if c.store.Now().Sub(sent) <= message.MaxExpiry {
		return false, nil
	}
	cards, err := c.directory.Cards(ctx, []string{asker})
	settled := cards[asker].Settled
	return err == nil && (settled == 0 || settled >= sent.UnixNano()), err
}

// Expire ends a request whose deadline has passed, and mails the agent about
// it. It reports false if a holder is still at work on it.
func (c *Client) Expire(ctx context.Context, d Deadline) (bool, error) {
	r := Ref{d.Role, c.store.Agent(), d.Request}
	s, err := c.settledStatus(ctx, r)
	if err != nil || s.End != "" || s.claimed(c.store.Now()) {
		return err == nil && s.End != "", err
	}
	if forgotten, err := c.forgottenEnding(ctx, d.At.Add(-d.In)); forgotten || err != nil {
		return forgotten, err
	}
	if _, err = c.tellAsker(ctx, r, expiryNotice(r), rand.Text()); errors.Is(err, message.Conflict) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	return true, c.withdraw(ctx, r, ClaimRecord{Outcome: message.Expired})
}

func expiryNotice(r Ref) mail.Draft {
	return mail.Draft{Outcome: message.Expired, Text: fmt.Sprintf("Request %s expired before a holder of role %s answered it.", r.id(), r.Role)}
}

// forgottenEnding reports whether a request is so old that the record of its ending may
// have aged out of the claims stream. Telling its asker could then tell it twice.
func (c *Client) forgottenEnding(ctx context.Context, sent time.Time) (bool, error) {
	age := c.store.Now().Sub(sent)
	if age <= message.MaxExpiry {
		return false, nil
	}
	keep, err := c.feeds.KeepTime(ctx)
	return err == nil && age > message.MaxExpiry+keep, err
}

// openRequests returns the agent's requests to a role that have not ended or passed their deadline unclaimed.
func (c *Client) openRequests(ctx context.Context, role string) (open []Deadline, ended feed.Spans, err error) {
	if err := c.directory.Require(ctx, message.Anycast, role); err != nil {
		return nil, nil, err
	}
	position, _, err := c.feeds.LoadPosition(ctx, c.store.Agent())
	if err != nil {
		return nil, nil, err
	}
	log, err := c.feeds.Extent(ctx, feed.Copies(c.store.Agent())) // which also sets the clock that claims lapse by
	if err != nil {
		return nil, nil, err
	}
	settled := position.Track(DeadlineTrack).Done
	if settled.Last() > log.Last { // the log has lost its end, and gives those places out again
		settled = nil
	}
	claimed, err := c.latelyClaimed(ctx, role)
	if err != nil {
		return nil, nil, err
	}
	for after, more := uint64(0), true; more; {
		var page []Deadline
		if page, after, more, err = c.Deadlines(ctx, settled, after); err != nil {
			return nil, nil, err
		}
		page = slices.DeleteFunc(page, func(d Deadline) bool { return d.Role != role || c.store.Now().After(d.At) && !claimed[d.Request] })
		states, err := c.States(ctx, page)
		if err != nil {
			return nil, nil, err
		}
		for i, d := range page {
			if states[i] == "" {
				ended.Add(d.After, d.Seq)
			} else {
				open = append(open, d)
			}
		}
	}
	return open, ended, nil
}

// LongSpan is the least length of a span of ended deadlines that is worth storing on its own.
// The read position is written with every read, so it must stay small.
const LongSpan = 32

// settleDeadlines adds the long spans of ended to the stored position, so that no later command reads them.
func (c *Client) settleDeadlines(ctx context.Context, ended feed.Spans) error {
	if ended = slices.DeleteFunc(ended, func(sp feed.Span) bool { return sp.UpTo-sp.After < LongSpan }); len(ended) == 0 {
		return nil
	}
	return c.feeds.ChangePosition(ctx, func(p *feed.Position) {
		for _, sp := range ended {
			p.Track(DeadlineTrack).Done.Add(sp.After, sp.UpTo)
		}
	})
}
