package machine

import (
	"math"
	"time"

	"github.com/meshmail/meshmail/mesh/feed"
)

// lagPause is the wait for a replica that lacks what news has promised.
const lagPause = 50 * time.Millisecond

// fetchesEarly reports whether a cursor should buffer messages that no read has asked for.
func (m *Machine) fetchesEarly(c *cursor) bool { return c.channel == nil && !c.holds(m.limits.early) }

// Fetch reads the messages that follow a place in a feed. It ends with [Fetch.Done].
type Fetch struct {
	ticket
	Feed        feed.Feed
	After       uint64
	N, MaxBytes int
	// End is how far the feed is thought to go. If a page stops short of it with nothing
	// pending, and the stream's leader has no more either, the driver makes End the page's Last.
	End uint64

	cursor *cursor
	// keep is false for a fetch that only counts, and so leaves the cursor before its first unread message.
	keep      bool
	heard     int
	emptyUpTo uint64
}

// Skips reports whether posts may have aged out ahead of a page. If so, Done needs the stream's first sequence.
func (job Fetch) Skips(page feed.Page) bool {
	return job.cursor.channel != nil && lead(page) > max(job.After, job.emptyUpTo)
}

// lead returns the last place before a page's first message.
func lead(page feed.Page) uint64 {
	if len(page.Records) > 0 {
		return page.Records[0].At - 1
	}
	return page.Last
}

// fetch moves a cursor on for a read, or with n of 0 brings its count up to date.
func (t *try) fetch(c *cursor, n, maxBytes int) {
	t.need(&c.source, c.stream, func(pass ticket) Job {
		if c.replay() && c.serving != 0 {
			return Count{pass, c.channel.name, c.track.Done.Gaps(c.fetchedUpTo, c.newest), c}
		}
		if c.fetchedUpTo = c.track.Done.Skip(c.fetchedUpTo); c.replay() {
			c.fetchedUpTo = min(c.fetchedUpTo, c.newest)
		}
		job := Fetch{
			ticket: pass, Feed: c.feed, After: c.fetchedUpTo, N: n, MaxBytes: maxBytes, End: c.newest,
			cursor: c, keep: n > 0 || t.fetchesEarly(c), heard: c.heard, emptyUpTo: c.emptyUpTo,
		}
		if n == 0 {
			job.N, job.MaxBytes = t.limits.page, 64<<10
		}
		if !job.keep && c.waiting > 0 {
			job.N = 1
		}
		return job
	})
}

// Done ends a Fetch. first is the stream's first sequence, or 0 unless the job Skips.
func (job Fetch) Done(m *Machine, page feed.Page, first uint64, now time.Time) {
	c := job.cursor
	if job.After > c.fetchedUpTo || c.channel != nil && m.channels[c.channel.name] != c.channel {
		m.end(job.ticket, false) // the cursor has been moved back, or its channel left
		return
	}
	recount := c.serving != 0 || c == m.mail
	if !m.accept(job.ticket) {
		return
	}
	if first > 0 {
		m.reportGap(c, min(first-1, lead(page)))
	}
	upTo, rest := page.Last, page.Pending
	if !c.replay() {
		c.newest = max(c.newest, upTo+uint64(rest))
	} else if upTo >= c.newest {
		upTo, rest = c.newest, 0
	}
	stopped := false
	for _, r := range page.Records {
		unread := !m.own(r) && !c.track.Done.Has(r.At)
		switch {
		case r.At <= c.fetchedUpTo || r.At > c.newest:
		case !stopped && (job.keep || !unread):
			m.pass(c, r)
		case unread:
			upTo, rest, stopped, c.settling = min(upTo, r.At-1), rest+1, true, false
		}
	}
	c.skipTo(upTo)
	if !stopped && page.Forged > 0 {
		m.setAside(page.Forged)
		// Junk that has no record looks like a gap.
		for _, gap := range c.gaps {
			c.track.Done.Add(max(gap.After, job.After), gap.UpTo)
		}
	}

	if most := rest + c.heard - job.heard; recount || rest > 0 && c.waiting > most {
		c.waiting = most
	}
	if !c.more() {
		c.waiting, c.settling = 0, false
	} else if page.Last == job.After && job.After < job.End {
		m.pause(&c.source, now.Add(lagPause))
	}
	if c.channel != nil && job.keep {
		m.shed(m.channelCursors(c.replay(), false), now)
	}
}

// Seek reads on in the mailbox, past the buffer, for replies to a message. It ends with [Seek.Done].
type Seek struct {
	ticket
	Feed        feed.Feed
	After       uint64
	N, MaxBytes int

	call    *Call
	replyTo string
}

// seek keeps a backlog from hiding a reply from whoever waits for it.
func (t *try) seek(replyTo string) {
	const lookBack = 1024 // the reply may have come before the wait began
	c, newest := t.call, t.mail.newest
	if c.sought == 0 || c.sought > newest {
		c.sought = newest - min(newest, lookBack)
	}
	if c.sought = max(c.sought, t.mail.fetchedUpTo); c.sought < newest {
		t.need(&t.seeking, t.mailbox, func(pass ticket) Job { return Seek{pass, t.mail.feed, c.sought, lookBack, math.MaxInt, c, replyTo} })
	}
}

// Done ends a Seek.
func (job Seek) Done(m *Machine, page feed.Page, now time.Time) {
	if !m.accept(job.ticket) {
		return
	}
	m.mail.newest = max(m.mail.newest, page.Last)
	if job.call.sought = page.Last; page.Last == job.After {
		m.pause(&m.seeking, now.Add(lagPause))
	}
	m.shed([]*cursor{m.mail}, now)
	for _, r := range page.Records {
		if r.ReplyTo == job.replyTo && r.Fault == nil && m.entries[r.ID] == nil && !m.mail.track.Done.Has(r.Seq) {
			m.anchor(m.mailbox, feed.AnchorAt(r.At, r.Stored))
			m.admit(m.mail, m.mail.track, r)
		}
	}
}

// load is an amount of buffered messages.
type load struct{ entries, bytes int }

func (l load) with(e *entry) load { return load{l.entries + 1, l.bytes + len(e.Text)} }

func (l load) reaches(limit load) bool { return l.entries >= limit.entries || l.bytes >= limit.bytes }

// limits bound the buffer. Each rank has them to itself, so no amount of one kind of message keeps another out.
type limits struct {
	// Past held, a rank fetches nothing more until some of it is confirmed.
	held load
	// Past ahead, what was fetched and cannot be shown yet is dropped, and fetched again in its turn.
	ahead load
	// Up to early, mail and mentions are fetched before any read.
	early load
	// Up to live, mail that arrives goes straight in, which spares a waiting reader a fetch.
	live load
	// page is the fewest messages that a fetch asks for.
	page int
}

var defaultLimits = limits{held: load{10_000, 32 << 20}, ahead: load{4096, 4 << 20}, early: load{32, 2 << 20}, live: load{512, 2 << 20}, page: 64}

// shed drops the last of what was fetched ahead of its turn. A cursor goes back only to just before the
// first message that it drops, so it still knows where that is, and each fetch brings the rank further.
func (m *Machine) shed(cursors []*cursor, now time.Time) {
	_, entries, inOrder := m.merge(cursors, now)
	var ahead load
	dropped, from := map[*entry]bool{}, map[*cursor]bool{}
	for _, e := range entries {
		c := e.cursor
		if !e.free(now) || e.Seq <= inOrder && (c.channel == nil || c.channel.readable(m.Attention())) {
			continue
		}
		if ahead = ahead.with(e); ahead.reaches(m.limits.ahead) {
			dropped[e], from[c] = true, true
			c.fetchedUpTo, c.emptyUpTo, c.waiting = min(c.fetchedUpTo, e.Seq-1), 0, c.waiting+1
		}
	}
	for c := range from {
		m.removeFrom(c, func(e *entry) bool { return dropped[e] })
	}
}
