package inbox

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/message"
)

// Everything in this file needs Inbox.mu.

// lane is a cursor into a feed, with the unconfirmed messages that it has passed.
type lane struct {
	feed  mesh.Feed
	track *mesh.Track
	// cursor is the last place fetched, and newest the last one heard of.
	cursor, newest uint64
	// replay is set for a lane that ends at newest.
	replay bool
	// waiting counts unread messages past the cursor; stale says that it may be short.
	waiting int
	stale   bool
	entries []*entry // by Seq
}

func (l *lane) more() bool { return l.stale || l.cursor < l.newest }

// entry is a buffered message.
type entry struct {
	mesh.Record
	lane  *lane
	track *mesh.Track
	// pointer is the place of a mention in the mentions feed, once that is known.
	pointer uint64
	reader  *Reader   // who holds the lease
	hidden  time.Time // released with a delay until then
	request *request
}

func (e *entry) free(now time.Time) bool { return e.reader == nil && !now.Before(e.hidden) }

// cleared reports whether the entry is confirmed and can go. A request stays until it is answered.
func (e *entry) cleared() bool { return e.request == nil && e.track.Done.Has(e.Seq) }

// weight is the entry's share of an answer. A large message weighs little, so
// that the messages behind it are fetched too.
func (e *entry) weight(budget int) int { return 64 + min(len(e.Text), budget/8) }

// item returns what the next read would show of the entry.
func (e *entry) item() message.Item {
	mark := e.track.Shown[e.Seq]
	it := e.Slice(mark.Start, cmp.Or(mark.End, len(e.Text)))
	it.Deliveries, it.Redelivered = max(1, e.Deliveries)+mark.Times, e.Redelivered || mark.Times > 0
	return it
}

// midway reports whether what was shown of the entry stops short of its end.
func (e *entry) midway() bool {
	end := e.track.Shown[e.Seq].End
	return end != 0 && end < len(e.Text)
}

// advance moves a lane over a page of its feed.
func (in *Inbox) advance(l *lane, page mesh.Page) {
	last, reachedEnd := page.Last, page.Pending == 0
	if l.replay && last >= l.newest {
		last, reachedEnd = l.newest, true
	}
	for _, r := range page.Records {
		if r.At > l.cursor && r.At <= last {
			in.pass(l, r)
		}
	}
	l.track.Done.Add(l.cursor, last)
	l.cursor = max(l.cursor, last)
	in.setAside(page.Forged)
	if !reachedEnd && !l.replay {
		l.newest = max(l.newest, last+uint64(page.Pending))
	}
	switch {
	case l.cursor >= l.newest:
		l.waiting = 0
	case !reachedEnd:
		l.waiting = min(max(l.waiting, 1), page.Pending)
	}
}

// pass moves a lane's cursor onto its feed's next message.
func (in *Inbox) pass(l *lane, r mesh.Record) {
	// What lies between belongs to other feeds, or is gone.
	l.track.Done.Add(l.cursor, r.At-1)
	l.cursor = r.At
	if l.track.Done.Has(r.At) {
		return
	}
	if l == in.mentions {
		in.passMention(r)
		return
	}
	if in.entries[r.ID] != nil {
		return
	}
	own := r.Channel != "" && r.From == in.conn.Agent()
	if !own {
		l.waiting = max(0, l.waiting-1)
	}
	switch {
	case errors.Is(r.Fault, mesh.ErrNewer):
		in.newer[r.ID] = true
	case r.Fault != nil:
		in.opts.Log.Warn("junk was set aside", "id", r.ID, "from", r.From) // the fault can quote it
		l.track.Done.Add(r.At-1, r.At)
		in.setAside(1)
	case own:
		l.track.Done.Add(r.At-1, r.At)
	case r.Mentioned && r.Seq > in.channels[r.Channel].Heard:
		in.admit(in.mentions, l.track, r)
	default:
		r.Replay = l.replay
		in.admit(l, l.track, r)
	}
}

func (in *Inbox) passMention(r mesh.Record) {
	in.mentions.waiting = max(0, in.mentions.waiting-1)
	ch, e := in.channels[r.Channel], in.entries[r.ID]
	wanted := ch != nil && r.Mentioned && r.From != in.conn.Agent() && r.Seq > ch.Heard && !ch.live.track.Done.Has(r.Seq)
	if wanted && e == nil {
		e = in.admit(in.mentions, ch.live.track, r)
		l := ch.live
		if r.Seq <= ch.replay.newest {
			l = ch.replay
		}
		if r.Seq > l.cursor {
			l.waiting = max(0, l.waiting-1)
		}
	}
	if wanted && e.pointer == 0 {
		e.pointer = r.At
	} else {
		in.mentions.track.Done.Add(r.At-1, r.At)
	}
}

func (in *Inbox) setAside(n int) {
	if n > 0 {
		in.position.Junk += n
		in.edits++
	}
}

func (in *Inbox) admit(l *lane, track *mesh.Track, r mesh.Record) *entry {
	e := &entry{Record: r, lane: l, track: track}
	i, _ := slices.BinarySearchFunc(l.entries, r.Seq, func(e *entry, seq uint64) int { return cmp.Compare(e.Seq, seq) })
	l.entries = slices.Insert(l.entries, i, e)
	in.entries[r.ID] = e
	in.bytes += len(r.Text)
	return e
}

// evict takes entries out of the buffer.
func (in *Inbox) evict(gone func(*entry) bool) {
	lanes := map[*lane]bool{}
	maps.DeleteFunc(in.entries, func(_ string, e *entry) bool {
		if !gone(e) {
			return false
		}
		lanes[e.lane] = true
		in.bytes -= len(e.Text)
		if e.pointer != 0 {
			in.mentions.track.Done.Add(e.pointer-1, e.pointer)
		}
		if e.request != nil {
			e.request.end()
			in.queues[e.Role].stale = true
		}
		return true
	})
	for l := range lanes {
		l.entries = slices.DeleteFunc(l.entries, func(e *entry) bool { return in.entries[e.ID] != e })
	}
}

// backlog counts the mail that is past the buffer, and how much of it may wake the agent.
func (in *Inbox) backlog() (all, loud int) {
	l := in.mail
	for _, gap := range l.track.Done.Gaps(l.cursor, l.newest) {
		all += int(gap.UpTo - gap.After)
		loud += in.quiet.Gaps(gap.After, gap.UpTo).Len()
	}
	for i := len(l.entries) - 1; i >= 0 && l.entries[i].Seq > l.cursor; i-- {
		all, loud = all-1, loud-1
	}
	return max(0, all), max(0, loud)
}
