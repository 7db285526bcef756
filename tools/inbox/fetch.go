package inbox

import (
	"context"
	"math"
	"time"
)

// Everything in this file needs the turn.

// Past these, reads show nothing new until some of what they showed is confirmed.
const (
	maxLeases     = 10_000
	maxLeaseBytes = 32 << 20
)

// fewEntries is how much mail, and how many mentions, are fetched before any read.
const fewEntries = 32

// rank is the lanes whose messages are equally urgent.
type rank struct {
	lanes []*lane
	// horizon is the sequence up to which no lane has anything left to fetch.
	horizon uint64
}

// ranks returns the lanes that reads draw on, most urgent first. It needs mu.
func (in *Inbox) ranks() []rank {
	var live, replay []*lane
	attention := in.Attention()
	for _, ch := range in.channels {
		if ch.readable(attention) {
			live, replay = append(live, ch.live), append(replay, ch.replay)
		}
	}
	return []rank{{lanes: []*lane{in.mail}}, {lanes: []*lane{in.mentions}}, {lanes: live}, {lanes: replay}}
}

// fetch moves a lane on by up to n messages, and reports whether it moved.
func (in *Inbox) fetch(ctx context.Context, l *lane, n, maxBytes int) (moved bool, err error) {
	var start, from, end uint64
	var wasStale bool
	in.locked(func() {
		start, end, wasStale, l.stale = l.cursor, l.newest, l.stale, false
		if l.cursor = l.track.Done.Skip(l.cursor); l.replay {
			l.cursor = min(l.cursor, end)
		}
		from = l.cursor
	})
	page, err := in.conn.Fetch(ctx, l.feed, from, n, maxBytes)
	if err == nil && l != in.mail && page.Pending == 0 && page.Last < end {
		// Nothing more is there to mark the end, so only the leader can say that this is it.
		var empty bool
		if empty, err = in.conn.Empty(ctx, l.feed, page.Last, end); empty {
			page.Last = end
		}
	}
	in.locked(func() {
		if err != nil {
			l.stale = l.stale || wasStale
			return
		}
		if wasStale {
			l.waiting = len(page.Records) + page.Pending
		}
		in.advance(l, page)
		moved = l.cursor > start || !l.more()
	})
	if err == nil && !moved {
		in.signalAfter(50 * time.Millisecond) // a replica is behind
	}
	return moved, err
}

// freshen makes every count true, and puts the oldest mail and mentions in the buffer.
func (in *Inbox) freshen(ctx context.Context) error {
	for {
		var due *lane
		in.locked(func() {
			for _, l := range []*lane{in.mail, in.mentions} {
				if l.stale || l.more() && len(l.entries) < fewEntries && in.bytes < liveBytes {
					due = l
				}
			}
			for _, ch := range in.channels {
				if ch.live.stale {
					due = ch.live
				}
			}
		})
		if due == nil {
			break
		}
		if moved, err := in.fetch(ctx, due, 64, 64<<10); err != nil {
			return err
		} else if !moved {
			break
		}
	}
	return in.survey(ctx)
}

// fill fetches, rank by rank, until the buffer has twice what an answer can show.
func (in *Inbox) fill(ctx context.Context, budget int) (ranks []rank, err error) {
	if err := in.freshen(ctx); err != nil {
		return nil, err
	}
	in.locked(func() { ranks = in.ranks() })
	want := 2 * budget
	for i := range ranks {
		r := &ranks[i]
		for {
			var behind *lane
			var have int
			in.locked(func() {
				if behind, have = r.weigh(budget); in.crowded() {
					behind = nil
				}
			})
			if behind == nil || have >= want {
				want -= have
				break
			}
			moved, err := in.fetch(ctx, behind, min(max(64, budget/256), 2048), max(4096, 4*budget/len(r.lanes)))
			if err != nil {
				return nil, err
			}
			if !moved {
				r.horizon = math.MaxUint64
				break
			}
		}
	}
	return ranks, nil
}

// crowded needs mu.
func (in *Inbox) crowded() bool { return len(in.entries) >= maxLeases || in.bytes >= maxLeaseBytes }

// weigh sets the horizon, and returns the lane that holds it back and how much is ready below it.
func (r *rank) weigh(budget int) (behind *lane, weight int) {
	r.horizon = math.MaxUint64
	for _, l := range r.lanes {
		if l.more() && l.cursor < r.horizon {
			behind, r.horizon = l, l.cursor
		}
	}
	now := time.Now()
	for _, l := range r.lanes {
		for _, e := range l.entries {
			if e.Seq <= r.horizon && e.free(now) {
				weight += e.weight(budget)
			}
		}
	}
	return behind, weight
}

// seekReplies looks past the buffer for replies to a message, so that a backlog
// cannot keep one from whoever waits for it. It returns how far it looked.
func (in *Inbox) seekReplies(ctx context.Context, to string, after uint64) (uint64, error) {
	const lookBack = 1024 // the reply may have come before the wait began
	for {
		var newest uint64
		in.locked(func() {
			if newest = in.mail.newest; after == 0 {
				after = newest - min(newest, lookBack)
			}
			after = max(after, in.mail.cursor)
		})
		if after >= newest {
			return after, nil
		}
		page, err := in.conn.Fetch(ctx, in.mail.feed, after, lookBack, math.MaxInt)
		if err != nil || page.Last == after {
			return after, err
		}
		after = page.Last
		in.locked(func() {
			for _, r := range page.Records {
				if r.ReplyTo == to && r.Fault == nil && in.entries[r.ID] == nil && !in.mail.track.Done.Has(r.Seq) {
					in.admit(in.mail, in.mail.track, r)
				}
			}
		})
	}
}
