package machine

import (
	"cmp"
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/message"
)

// Confirmed is what Confirm did.
type Confirmed struct {
	// IDs are those that now stand confirmed, as they were given.
	IDs []string
	// Mail is the direct mail that has just been cleared, and Requests the claimed requests just seen to their end.
	Mail     []*message.Item
	Requests []string
}

// Unbuffered returns the messages that Confirm needs looked up: they may have been shown, and the buffer has not reached them.
func (m *Machine) Unbuffered(refs []message.Ref) (ids []string) {
	for _, ref := range refs {
		_, shown := m.mail.track.Shown[ref.Seq]
		if id := ref.ID(); ref.Seq != 0 && m.entries[id] == nil && !m.confirmedEarlier(ref) && (shown || !m.surelyMail(ref)) {
			ids = append(ids, id)
		}
	}
	return ids
}

// Confirm clears the messages and parts that any reader under this name was shown, in this process or an earlier
// one. refs are the ids as parsed, and found the records that Unbuffered asked for, by id. It can be repeated.
func (m *Machine) Confirm(ids []string, refs []message.Ref, found map[string]feed.Record) Confirmed {
	done, touched := Confirmed{IDs: make([]string, 0, len(ids))}, map[*cursor]bool{}
	for i, ref := range refs {
		id := ref.ID()
		e := m.entries[id]
		if e == nil {
			e = m.outside(found[id])
		}
		if e == nil {
			if m.confirmedEarlier(ref) {
				done.IDs = append(done.IDs, ids[i])
			}
			continue
		}
		ok, finished := m.confirm(e, ref)
		if ok {
			done.IDs = append(done.IDs, ids[i])
		}
		switch {
		case e.cursor == m.requests && finished:
			e.seen, done.Requests = true, append(done.Requests, id)
		case e.Kind == message.DM && finished:
			done.Mail = append(done.Mail, &e.Item)
		}
		if e.cursor != nil {
			touched[e.cursor] = true
		}
	}
	for c := range touched {
		m.removeFrom(c, (*entry).cleared)
	}
	m.changed = true
	return done
}

// outside returns an entry, in no cursor, for a message that the agent may have been shown.
func (m *Machine) outside(r feed.Record) *entry {
	switch ch := m.channels[r.Channel]; {
	case ch != nil:
		return &entry{Record: r, track: ch.live.track}
	case r.Kind == message.DM && r.To == "":
		return &entry{Record: r, track: m.mail.track}
	case r.Kind == message.Anycast:
		return &entry{Record: r, track: m.roleTrack(r.Role)}
	}
	return nil
}

// confirm applies one id to its entry, and reports whether it stands confirmed and whether that has just finished the message.
func (m *Machine) confirm(e *entry, ref message.Ref) (ok, finished bool) {
	mark := e.mark()
	switch {
	case e.track.Done.Has(e.Seq), e.Kind == message.Anycast && mark == feed.Mark{}, ref.End != 0 && ref.End <= mark.Start:
		return true, false
	case mark.End != cmp.Or(ref.End, len(e.Text)), ref.End != 0 && ref.Start != mark.Start:
		return false, false
	}
	m.edits++
	m.activity.Confirms++
	e.reader = 0
	delete(m.told, e.told)
	if mark.End < len(e.Text) {
		e.track.Shown[e.Seq] = feed.Mark{Start: mark.End}
		return true, false
	}
	if e.Kind != message.Anycast { // which is shown again if it is claimed again
		e.track.Done.Add(e.Seq-1, e.Seq)
	}
	delete(e.track.Shown, e.Seq)
	return true, true
}

// surelyMail reports whether an id can only be the mailbox's. Two streams can have one hash, and then only their sequences differ.
func (m *Machine) surelyMail(ref message.Ref) bool {
	return ref.Store == m.mail.feed.Store && ref.Store != m.posts.feed.Store &&
		!slices.ContainsFunc(m.queues, func(q *queue) bool { return ref.Store == q.store })
}

// confirmedEarlier knows the messages that left the buffer and need no look-up.
func (m *Machine) confirmedEarlier(ref message.Ref) bool {
	if m.surelyMail(ref) {
		return m.mail.track.Done.Has(ref.Seq)
	}
	it, ok := m.recent.items[ref.ID()]
	ch := m.channels[it.Channel]
	if it.Kind == message.Anycast {
		return ref.End == 0 // the rest of a long one is still to come
	}
	return ok && (ch == nil || ch.live.track.Done.Has(ref.Seq))
}

// Release ends a reader's leases on ids, and returns those that it held. The messages come
// back at until. The requests among them are for the driver to hand back and then Forget.
func (m *Machine) Release(reader Reader, ids []string, until time.Time) (released, requests []string) {
	released = []string{}
	for _, id := range ids {
		ref, _ := message.ParseID(id)
		e := m.entries[ref.ID()]
		if e == nil || e.reader != reader {
			continue
		}
		released, e.reader, e.hidden = append(released, id), 0, until
		if m.told[e.told] {
			delete(m.told, e.told)
			m.Note(*e.told...)
		}
		if e.leaving = e.cursor == m.requests; e.leaving {
			requests = append(requests, e.ID)
		}
	}
	if len(released) > 0 {
		m.activity.Releases++
		m.changed = true
		m.wakeAt(until)
	}
	return released, requests
}

// Leases returns the ids of the messages that a reader holds.
func (m *Machine) Leases(reader Reader) (ids []string) {
	for id, e := range m.entries {
		if e.reader == reader {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// Recent returns a message that was shown lately, without its text.
func (m *Machine) Recent(id string) (message.Item, bool) {
	it, ok := m.recent.items[id]
	return it, ok
}

// recent remembers the last messages shown.
type recent struct {
	items map[string]message.Item
	order []string
}

func (r *recent) add(it message.Item) {
	const most = 512
	if r.items == nil {
		r.items = map[string]message.Item{}
	}
	if _, ok := r.items[it.ID]; ok {
		return
	}
	if len(r.order) == most {
		delete(r.items, r.order[0])
		r.order = r.order[1:]
	}
	it.Text = ""
	r.items[it.ID], r.order = it, append(r.order, it.ID)
}
