package inbox

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/message"
)

// Reader is one holder of leases, such as a connection.
type Reader struct {
	in     *Inbox
	closed bool // guarded by in.mu
	hurry  context.Context
	// Hurry ends the reader's waits, now and from here on.
	Hurry func()
}

// NewReader returns a reader, which must be closed.
func (in *Inbox) NewReader() *Reader {
	hurry, now := context.WithCancel(context.Background())
	return &Reader{in: in, hurry: hurry, Hurry: now}
}

// Query is one read.
type Query struct {
	Budget int
	// Limit, unless zero, caps the number of items.
	Limit int
	// Peek shows without leasing or claiming.
	Peek bool
	// Wait is how long to wait if there is nothing to show.
	Wait time.Duration
	// ReplyTo, if set, limits the read to replies to that message.
	ReplyTo string
	// Lead and AckCommand are as in framing.Read.
	Lead, AckCommand string
}

// Read returns the most urgent messages that fit, and leases them to r. It
// reflects every send that returned before it was called.
func (r *Reader) Read(ctx context.Context, q Query) (framing.Answer, error) {
	in := r.in
	if err := in.catchUp(ctx); err != nil {
		return framing.Answer{}, err
	}
	timeout := time.NewTimer(q.Wait)
	defer timeout.Stop()
	if q.ReplyTo == "" && !q.Peek {
		in.locked(func() { in.activity.Readers++ })
		defer in.locked(func() { in.activity.Readers--; in.signal() })
	}
	var sought uint64
	for last := q.Wait <= 0; ; {
		changed := in.Changed()
		var answer framing.Answer
		err := in.withTurn(ctx, func() (err error) {
			if q.ReplyTo != "" {
				if sought, err = in.seekReplies(ctx, q.ReplyTo, sought); err != nil {
					return err
				}
			}
			answer, err = r.attempt(ctx, q, last)
			return err
		})
		if err == nil && (last || len(answer.Shown) > 0) {
			// Stored first, so that after a crash this comes back marked as redelivered.
			if err = in.Save(ctx); err != nil {
				r.Release(ctx, message.IDs(answer.Shown), 0, false)
			}
			in.opts.Log.Debug("shown", "ids", message.IDs(answer.Shown), "held", answer.Held)
			return answer, err
		}
		if err == nil {
			err = in.Save(ctx) // what was confirmed just before must not wait with this read
		}
		// A wait rides out a broker that is away.
		if err != nil && (last || message.CodeOf(err) != message.Unreachable) {
			return framing.Answer{}, err
		}
		select {
		case <-changed:
		case <-timeout.C:
			last = true
		case <-r.hurry.Done():
			last = true
		case <-ctx.Done():
			return framing.Answer{}, ctx.Err()
		}
	}
}

func (in *Inbox) catchUp(ctx context.Context) error {
	if err := in.Open(ctx); err != nil {
		return err
	}
	if in.conn.Clustered() { // where news takes its own way, and may not be here yet
		defer watcher{in}.Poll()
	}
	return in.watch.Sync(ctx)
}

// attempt renders one answer. It needs the turn.
func (r *Reader) attempt(ctx context.Context, q Query, last bool) (answer framing.Answer, err error) {
	in := r.in
	for {
		ranks, err := in.fill(ctx, q.Budget)
		if err != nil {
			return answer, err
		}
		var unclaimed []mesh.Offer
		in.locked(func() {
			if r.closed {
				err = context.Canceled
				return
			}
			offers := in.offers()
			answer = framing.Inbox(in.compose(q, ranks, offers))
			for _, o := range offers {
				if !q.Peek && slices.ContainsFunc(answer.Shown, func(it message.Item) bool { return it.MessageID() == o.ID }) {
					unclaimed = append(unclaimed, o)
				}
			}
			if len(unclaimed) == 0 && (last || len(answer.Shown) > 0) {
				r.lease(q, &answer)
			}
		})
		if err != nil || len(unclaimed) == 0 {
			return answer, err
		}
		// A request is claimed only once an answer has room for it, and may be lost to another holder.
		if err := in.claim(ctx, unclaimed); err != nil {
			return answer, err
		}
	}
}

// compose gathers what an answer is made from. It needs mu.
func (in *Inbox) compose(q Query, ranks []rank, offers []mesh.Offer) framing.Read {
	read := framing.Read{Budget: q.Budget, Limit: q.Limit, Now: in.conn.Now(), Lead: q.Lead, AckCommand: q.AckCommand}
	for i, r := range ranks {
		var entries []*entry
		for _, l := range r.lanes {
			entries = append(entries, l.entries...)
			// Until its lane is full, a waiting mention is news of a post that is already counted.
			if l != in.mail && (l != in.mentions || len(l.entries) >= fewEntries) {
				read.Unlisted += l.waiting
			}
		}
		if len(r.lanes) > 1 {
			slices.SortFunc(entries, func(a, b *entry) int { return cmp.Compare(a.Seq, b.Seq) })
		}
		items, unlisted := candidates(entries, r.horizon, q)
		if i == 0 {
			requests, more := candidates(in.requests.entries, math.MaxUint64, q)
			for _, o := range offers {
				if q.ReplyTo == "" {
					requests = append(requests, (&entry{Record: o.Record, track: in.queues[o.Role].track}).item())
				}
			}
			for _, it := range requests {
				at, _ := slices.BinarySearchFunc(items, it.Time, func(mail message.Item, t time.Time) int { return mail.Time.Compare(t) })
				items = slices.Insert(items, at, it)
			}
			backlog, _ := in.backlog()
			unlisted += more + backlog
		}
		read.Ranks, read.Unlisted = append(read.Ranks, items), read.Unlisted+unlisted
	}
	if q.ReplyTo != "" {
		read.Unlisted, read.Empty = 0, "No reply yet. It will come as mail."
		return read
	}
	read.Empty, read.Notes = "No unread messages.", in.warnings()
	return read
}

// candidates returns the entries that a read may show, and counts those that must wait.
func candidates(entries []*entry, horizon uint64, q Query) (items []message.Item, unlisted int) {
	now, weight := time.Now(), 0
	var unconfirmed []*entry // parts whose rest, and what follows it, wait for their confirmation
	for _, e := range entries {
		switch {
		case q.ReplyTo != "" && e.ReplyTo != q.ReplyTo:
		case e.request != nil && e.request.seen:
		case !e.free(now):
			if e.midway() {
				unconfirmed, unlisted = append(unconfirmed, e), unlisted+1
			}
		case q.ReplyTo == "" && e.Seq > horizon, weight > 4*q.Budget,
			slices.ContainsFunc(unconfirmed, func(u *entry) bool { return u.From == e.From || u.Channel != "" && u.Channel == e.Channel }):
			unlisted++
		default:
			items, weight = append(items, e.item()), weight+e.weight(q.Budget)
		}
	}
	return items, unlisted
}

// warnings returns the notes for an answer: the one-time ones, then the standing ones. It needs mu.
func (in *Inbox) warnings() (notes []string) {
	notes = slices.Clone(in.position.Notes)
	if n := len(in.newer); n > 0 {
		notes = append(notes, fmt.Sprintf("%s from a newer meshmail will stay unread until you upgrade this one.", framing.Plural(n, "message")))
	}
	if in.crowded() {
		notes = append(notes, fmt.Sprintf("the limit of %d unconfirmed messages or %d MiB is reached; confirm some to read on.", maxLeases, maxLeaseBytes>>20))
	}
	for _, e := range in.entries {
		if e.reader != nil && e.midway() {
			notes = append(notes, "the next part of a long message comes once the last is confirmed.")
			break
		}
	}
	for _, e := range in.requests.entries {
		if e.request.seen {
			notes = append(notes, fmt.Sprintf("you hold request %s from %s until you reply to it.", e.ID, e.From))
		}
	}
	return notes
}

// lease records what an answer shows. It needs mu.
func (r *Reader) lease(q Query, answer *framing.Answer) {
	in := r.in
	for i := range answer.Shown {
		it := &answer.Shown[i]
		it.Meta = framing.Meta(*it)
		e := in.entries[it.MessageID()]
		if e == nil {
			continue // a request that was only peeked at
		}
		mark := e.track.Shown[e.Seq]
		mark.End = mark.Start + len(it.Text)
		if !q.Peek {
			// A request's deliveries are counted across its holders, on its claim.
			if e.reader = r; e.request == nil {
				mark.Times++
			}
		}
		if mark != e.track.Shown[e.Seq] {
			e.track.Shown[e.Seq] = mark
			in.edits++
		}
		in.recent.add(e.Item)
	}
	if q.Peek || q.ReplyTo != "" {
		return
	}
	in.activity.Reads++
	in.activity.ArrivalsAtRead = in.activity.Arrivals
	if told := min(answer.Notes, len(in.position.Notes)); told > 0 {
		in.position.Notes = in.position.Notes[told:]
		in.edits++
	}
}
