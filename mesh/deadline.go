package mesh

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh/internal/wire"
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

// Deadlines returns the next deadlines after a place in the agent's log, passing over
// those in settled. It also returns the place that it reached, and whether more may follow.
func (c *Conn) Deadlines(ctx context.Context, settled Spans, after uint64) (page []Deadline, last uint64, more bool, err error) {
	const most = 256
	from := settled.Skip(after)
	gap := settled.Gaps(from, from+most)[0] // so as not to read far into the next settled span
	b, err := c.get(ctx, wire.LogStream(c.Agent()), query{Seq: from + 1, Filter: wire.Due(c.Agent()), Batch: int(gap.UpTo - gap.After)})
	last = max(after, b.last)
	for _, s := range b.msgs {
		var d Deadline
		if !settled.Has(s.seq) && wire.Decode(s.data, &d) == nil {
			d.Seq, d.At, d.After = s.seq, s.time.Add(d.In), after
			page, after = append(page, d), s.seq
		}
	}
	return page, last, b.pending > 0, err
}

func (c *Conn) requestsOf(deadlines []Deadline) []request {
	reqs := make([]request, len(deadlines))
	for i, d := range deadlines {
		reqs[i] = request{d.Role, c.Agent(), d.Request}
	}
	return reqs
}

// States returns how far the request of each deadline has got. It is Expired only
// for a request that still needs Expire, and "" for any that has ended.
func (c *Conn) States(ctx context.Context, deadlines []Deadline) ([]State, error) {
	all, err := c.recorded(ctx, c.requestsOf(deadlines)...)
	states := make([]State, len(all))
	var newest time.Time
	for i, s := range all {
		if s.end == "" {
			states[i] = s.state(c.Now(), deadlines[i].At)
		}
		if sent := deadlines[i].At.Add(-deadlines[i].In); (states[i] == "" || states[i] == Expired) && sent.After(newest) {
			newest = sent
		}
	}
	if err == nil && !newest.IsZero() {
		c.noteSettled(ctx, newest)
	}
	return states, err
}

// noteSettled moves the card's Settled up to the time of a request whose ending the agent knows of.
func (c *Conn) noteSettled(ctx context.Context, sent time.Time) {
	if c.Card().Settled >= sent.UnixNano() {
		return
	}
	if err := c.UpdateCard(ctx, func(card *Card) { card.Settled = max(card.Settled, sent.UnixNano()) }); err != nil {
		c.opts.Log.Debug("an ending was not noted on the card", "err", err)
	}
}

// mayHaveEnded is forgottenEnding for a holder, which cannot know what --keep was since the request was sent.
// An asker that it stays silent to still has its own deadline.
func (c *Conn) mayHaveEnded(ctx context.Context, asker string, sent time.Time) (bool, error) {
	if c.Now().Sub(sent) <= message.MaxExpiry {
		return false, nil
	}
	cards, err := c.Cards(ctx, []string{asker})
	settled := cards[asker].Settled
	return err == nil && (settled == 0 || settled >= sent.UnixNano()), err
}

// Expire ends a request whose deadline has passed, and mails the agent about
// it. It reports false if a holder is still at work on it.
func (c *Conn) Expire(ctx context.Context, d Deadline) (bool, error) {
	r := request{d.Role, c.Agent(), d.Request}
	s, err := c.settledStanding(ctx, r)
	if err != nil || s.end != "" || s.claimed(c.Now()) {
		return err == nil && s.end != "", err
	}
	if forgotten, err := c.forgottenEnding(ctx, d.At.Add(-d.In)); forgotten || err != nil {
		return forgotten, err
	}
	if _, err = c.tellAsker(ctx, r, expiryNotice(r), rand.Text()); errors.Is(err, message.Conflict) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	return true, c.withdraw(ctx, r, word{Says: message.Expired})
}

func expiryNotice(r request) Draft {
	return Draft{Outcome: message.Expired, Text: fmt.Sprintf("Request %s expired before a holder of role %s answered it.", r.id(), r.role)}
}

// forgottenEnding reports whether a request is so old that the record of its ending may
// have aged out of the claims stream. Telling its asker could then tell it twice.
func (c *Conn) forgottenEnding(ctx context.Context, sent time.Time) (bool, error) {
	age := c.Now().Sub(sent)
	if age <= message.MaxExpiry {
		return false, nil
	}
	keep, err := c.Keep(ctx)
	return err == nil && age > message.MaxExpiry+keep, err
}

// openRequests returns the agent's requests to a role that have not ended or passed their deadline unclaimed.
func (c *Conn) openRequests(ctx context.Context, role string) (open []Deadline, ended Spans, err error) {
	if err := c.Require(ctx, message.Anycast, role); err != nil {
		return nil, nil, err
	}
	position, _, err := c.LoadPosition(ctx, c.Agent())
	if err != nil {
		return nil, nil, err
	}
	log, err := c.Extent(ctx, Copies(c.Agent())) // which also sets the clock that claims lapse by
	if err != nil {
		return nil, nil, err
	}
	settled := position.Track(DeadlineTrack).Done
	if len(settled) > 0 && settled[len(settled)-1].UpTo > log.Last { // the log has lost its end, and gives those places out again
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
		page = slices.DeleteFunc(page, func(d Deadline) bool { return d.Role != role || c.Now().After(d.At) && !claimed[d.Request] })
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
func (c *Conn) settleDeadlines(ctx context.Context, ended Spans) error {
	if ended = slices.DeleteFunc(ended, func(sp Span) bool { return sp.UpTo-sp.After < LongSpan }); len(ended) == 0 {
		return nil
	}
	position, revision, err := c.LoadPosition(ctx, c.Agent())
	if err != nil {
		return err
	}
	for _, sp := range ended {
		position.Track(DeadlineTrack).Done.Add(sp.After, sp.UpTo)
	}
	_, err = c.SavePosition(ctx, position, revision)
	return err
}
