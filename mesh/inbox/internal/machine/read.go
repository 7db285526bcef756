package machine

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/mesh/task"
)

// Reader names a holder of leases. It is never 0.
type Reader int

// Query is one read.
type Query struct {
	Budget int
	// Limit, unless zero, caps the number of items.
	Limit int
	// Peek shows without leasing or claiming.
	Peek bool
	// Wait is how long the driver waits if there is nothing to show.
	Wait time.Duration
	// ReplyTo, if set, limits the read to replies to that message.
	ReplyTo string
	// Lead and AckCommand are as in message.Selection.
	Lead, AckCommand string
}

// Read is done with the most urgent messages that fit, leased to reader. skew is the broker's clock less ours.
func (m *Machine) Read(c *Call, reader Reader, q Query, now time.Time, skew time.Duration) Step {
	t := try{Machine: m, call: c, now: now}
	var ranks [rankCount]rank
	if t.refresh() {
		ranks = t.fill(q)
	}
	hasMail := len(ranks[mailRank].ready) > 0
	if !t.ready(hasMail) {
		return t.Step
	}
	var offers []task.Offer
	if q.ReplyTo == "" {
		offers = m.offers()
	}
	answer := m.cfg.Render(t.compose(q, ranks, offers, now.Add(skew)))
	if !q.Peek && t.take(offers, answer.Shown) {
		if !t.ready(hasMail) {
			return t.Step
		}
		answer = m.cfg.Render(t.compose(q, ranks, nil, now.Add(skew))) // there is no time left to wait for the claim
	}
	switch {
	case c.Last || len(answer.Shown) > 0:
		t.Answer.Answer = answer
		t.lease(reader, q)
	case c.began != m.tick:
		// What went out of date during this call may bring a message, and will not be announced again.
		m.Renew(c, now)
		step := m.Read(c, reader, q, now, skew)
		step.Jobs = append(step.Jobs, t.Jobs...)
		return step
	}
	return t.Step
}

// compose gathers what an answer is made from.
func (t *try) compose(q Query, ranks [rankCount]rank, offers []task.Offer, now time.Time) message.Selection {
	read := message.Selection{Budget: q.Budget, Limit: q.Limit, Now: now, Lead: q.Lead, AckCommand: q.AckCommand, Ranks: make([][]message.Item, rankCount)}
	for i, r := range ranks {
		read.Ranks[i], read.Unlisted = make([]message.Item, len(r.ready)), read.Unlisted+r.unlisted
		for j, e := range r.ready {
			read.Ranks[i][j] = e.item()
		}
	}
	for _, o := range offers {
		read.Ranks[requestRank] = append(read.Ranks[requestRank], (&entry{Record: o.Record, track: t.roleTrack(o.Role)}).item())
	}
	if q.ReplyTo != "" {
		read.Unlisted, read.Empty = 0, "No reply yet. It will come as mail."
		return read
	}
	posts := 0
	for _, ch := range t.ordered {
		if ch.readable(t.Attention()) {
			posts += ch.live.unfetched() + ch.replay.unfetched()
		}
	}
	if len(t.ordered) > 0 {
		posts = max(posts, t.mentions.unfetched()) // a waiting mention is a waiting post too
	}
	mail, _ := t.backlog()
	if read.Unlisted += mail + posts; t.pending {
		read.Unlisted = max(read.Unlisted, 1)
	}
	read.Empty, read.Notes = "No unread messages.", t.warnings(ranks[:])
	return read
}

// warnings returns the notes for an answer: the one-time ones, then the standing ones.
func (t *try) warnings(ranks []rank) []string {
	notes := slices.Concat(t.position.Notes, slices.Compact(t.failures))
	if n := len(t.newer); n > 0 {
		notes = append(notes, fmt.Sprintf("%d message%s from a newer meshmail will stay unread until you upgrade this one.", n, strings.Repeat("s", min(1, n-1))))
	}
	if slices.ContainsFunc(ranks, func(r rank) bool { return r.full && len(r.ready) == 0 }) {
		notes = append(notes, fmt.Sprintf("the limit of %d unconfirmed messages or %d MiB is reached; confirm some to read on.", t.limits.held.entries, t.limits.held.bytes>>20))
	}
	if slices.ContainsFunc(ranks, func(r rank) bool { return r.midway }) {
		notes = append(notes, "the next part of a long message comes once the last is confirmed.")
	}
	for _, e := range t.requests.entries {
		if e.seen {
			notes = append(notes, fmt.Sprintf("you hold request %s from %s until you reply to it.", e.ID, e.From))
		}
	}
	return notes
}

// lease records what the answer shows.
func (t *try) lease(reader Reader, q Query) {
	for i := range t.Answer.Shown {
		it := &t.Answer.Shown[i]
		e := t.entries[it.MessageID()]
		if e == nil {
			continue // a request that was only peeked at
		}
		mark := e.mark()
		mark.End = mark.Start + len(it.Text)
		if !q.Peek {
			// A request's deliveries are counted across its holders, on its claim.
			if e.reader, e.shown = reader, true; e.cursor != t.requests {
				mark.Times++
			}
		}
		if mark != e.track.Shown[e.Seq] {
			e.track.Shown[e.Seq] = mark
			t.edits++
		}
		if e.cursor == t.requests {
			t.position.AddChain(roleTrackName(e.Role), feed.Chain{feed.AnchorAt(e.Seq, e.Stored)})
		}
		t.recent.add(e.Item)
	}
	if q.Peek || q.ReplyTo != "" {
		return
	}
	t.activity.Reads++
	t.activity.ArrivalsAtRead = t.activity.Arrivals
	if told := min(len(t.Answer.Notes), len(t.position.Notes)); told > 0 {
		t.Answer.Told, t.position.Notes = t.position.Notes[:told], t.position.Notes[told:]
		t.edits++
		notes := new(t.Answer.Told)
		for _, it := range t.Answer.Shown {
			t.entries[it.MessageID()].told, t.told[notes] = notes, true
		}
	}
}

// Reading counts a read that will take what comes, with 1 as it begins and -1 as it ends.
func (m *Machine) Reading(n int) {
	m.activity.Readers += n
	m.changed = m.changed || n < 0
}
