package machine

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/message"
)

// cursor is a place in a feed. Every unconfirmed message up to it is in the buffer.
type cursor struct {
	source
	stream *stream
	feed   feed.Feed
	track  *feed.Track
	// channel is nil for mail, mentions and requests.
	channel *channel

	// newest is the last place heard of, or for replay the end.
	fetchedUpTo, newest uint64
	// emptyUpTo is how far news says that a channel has nothing past the cursor.
	emptyUpTo uint64
	// waiting is for unfetched, and heard counts all news of messages past the cursor.
	waiting, heard int
	// keepsGaps is set for the mailbox, whose gaps are not marked done: the broker passes
	// over a damaged record in silence, and serves it again once it has mended it.
	keepsGaps bool
	gaps      feed.Spans
	// settling says that the cursor should move up to its next unread message, with no read asking.
	settling bool

	entries []*entry // by Seq
	bytes   int
}

func (c *cursor) more() bool { return c.fetchedUpTo < c.newest }

// unfetched estimates the unread messages past the cursor.
func (c *cursor) unfetched() int {
	if !c.more() {
		return 0
	}
	return c.waiting
}

func (c *cursor) holds(limit load) bool { return load{len(c.entries), c.bytes}.reaches(limit) }

func (c *cursor) replay() bool { return c.channel != nil && c == c.channel.replay }

// skipTo moves the cursor over places that belong to other feeds, or are gone.
func (c *cursor) skipTo(at uint64) {
	if !c.keepsGaps {
		c.track.Done.Add(c.fetchedUpTo, at)
	} else if from := c.track.Done.Skip(c.fetchedUpTo); from < at {
		c.gaps.Add(from, at)
	}
	c.fetchedUpTo = max(c.fetchedUpTo, at)
}

// entry is a buffered message.
type entry struct {
	feed.Record
	cursor *cursor
	// track is the cursor's, except that a mention has its channel's and a request its role's.
	track *feed.Track
	// pointer is the place of a mention in the mentions feed, once that is known.
	pointer uint64
	reader  Reader    // who holds the lease
	hidden  time.Time // released with a delay until then
	// told is the one-time warnings that went out with it.
	told *[]string
	// These are for a request: it has been leased, it is confirmed, it is being handed back.
	shown, seen, leaving bool
}

func (e *entry) free(now time.Time) bool { return e.reader == 0 && !e.leaving && !now.Before(e.hidden) }

// cleared reports whether the entry is confirmed and can go. A request stays until it is answered.
func (e *entry) cleared() bool { return e.track.Done.Has(e.Seq) }

// mark returns what has been shown of the entry. One that does not fit the text was another message's.
func (e *entry) mark() feed.Mark {
	if mark := e.track.Shown[e.Seq]; mark.Start < len(e.Text) && mark.End <= len(e.Text) {
		return mark
	}
	return feed.Mark{}
}

// item returns what the next read would show of the entry.
func (e *entry) item() message.Item {
	mark := e.mark()
	it := e.Slice(mark.Start, cmp.Or(mark.End, len(e.Text)))
	it.Deliveries, it.Redelivered = max(1, e.Deliveries)+mark.Times, e.Redelivered || mark.Times > 0
	return it
}

// midway reports whether what was shown of the entry stops short of its end.
func (e *entry) midway() bool {
	end := e.mark().End
	return end != 0 && end < len(e.Text)
}

func bySeq(a, b *entry) int { return cmp.Compare(a.Seq, b.Seq) }

func (m *Machine) own(r feed.Record) bool { return r.Channel != "" && r.From == m.cfg.Agent }

// pass moves a cursor onto its feed's next message.
func (m *Machine) pass(c *cursor, r feed.Record) {
	c.skipTo(r.At - 1)
	c.fetchedUpTo = r.At
	m.anchor(c.stream, feed.AnchorAt(r.At, r.Stored))
	if c.track.Done.Has(r.At) {
		return
	}
	if c == m.mentions {
		m.passMention(r)
		return
	}
	if m.entries[r.ID] != nil {
		return
	}
	if !m.own(r) {
		c.waiting = max(0, c.waiting-1)
	}
	switch {
	case errors.Is(r.Fault, feed.ErrNewer):
		m.needsUpgrade(r.ID)
	case r.Fault != nil:
		c.track.Done.Add(r.At-1, r.At)
		m.setAside(1)
	case m.own(r):
		c.track.Done.Add(r.At-1, r.At)
	case r.Mentioned && r.Seq > c.channel.Heard:
		m.admit(m.mentions, c.track, r)
	default:
		r.Replay = c.replay()
		m.admit(c, c.track, r)
	}
}

func (m *Machine) passMention(r feed.Record) {
	m.mentions.waiting = max(0, m.mentions.waiting-1)
	ch, e := m.channels[r.Channel], m.entries[r.ID]
	wanted := ch != nil && r.Mentioned && !m.own(r) && r.Seq > ch.Heard && !ch.live.track.Done.Has(r.Seq)
	if wanted && e == nil {
		e = m.admit(m.mentions, ch.live.track, r)
		if c := ch.cursorOf(r.Seq); r.Seq > c.fetchedUpTo {
			c.waiting = max(0, c.waiting-1)
		}
	}
	if wanted && e.pointer == 0 {
		e.pointer = r.At
	} else {
		m.mentions.track.Done.Add(r.At-1, r.At)
	}
}

func (m *Machine) setAside(n int) {
	if n > 0 {
		m.position.Junk += n
		m.edits++
	}
}

// needsUpgrade counts a message from a newer meshmail, up to a limit.
func (m *Machine) needsUpgrade(id string) {
	if len(m.newer) < m.limits.held.entries {
		m.newer[id] = true
	}
}

func (m *Machine) admit(c *cursor, track *feed.Track, r feed.Record) *entry {
	e := &entry{Record: r, cursor: c, track: track}
	if c.stream != nil {
		last := m.position.Repeats[c.stream.name]
		e.Redelivered = r.Seq <= last.Seq && r.Time.UnixNano() <= last.Time
	}
	i, _ := slices.BinarySearchFunc(c.entries, e, bySeq)
	c.entries, c.bytes = slices.Insert(c.entries, i, e), c.bytes+len(r.Text)
	m.entries[r.ID] = e
	return e
}

// remove takes entries out of the buffer.
func (m *Machine) remove(gone func(*entry) bool) {
	for _, c := range append(m.cursors(m.posts), m.mail, m.requests) {
		m.removeFrom(c, gone)
	}
}

func (m *Machine) removeFrom(c *cursor, gone func(*entry) bool) {
	c.entries = slices.DeleteFunc(c.entries, func(e *entry) bool {
		if !gone(e) {
			return false
		}
		delete(m.entries, e.ID)
		delete(m.told, e.told)
		if c.bytes -= len(e.Text); e.pointer != 0 {
			m.mentions.track.Done.Add(e.pointer-1, e.pointer)
		}
		return true
	})
}
