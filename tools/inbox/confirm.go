package inbox

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/message"
)

// Ack confirms ids that any reader under this name was shown, in this process
// or an earlier one, and returns those that now stand confirmed. It can be repeated.
func (in *Inbox) Ack(ctx context.Context, ids []string) ([]string, error) {
	acked, err := in.Confirm(ctx, ids)
	if err != nil {
		return nil, err
	}
	return acked, in.Save(ctx)
}

// Confirm is Ack without the Save, which a read that follows would repeat.
func (in *Inbox) Confirm(ctx context.Context, ids []string) ([]string, error) {
	if err := in.Open(ctx); err != nil {
		return nil, err
	}
	refs := make([]message.Ref, len(ids))
	for i, id := range ids {
		refs[i], _ = message.ParseID(id) // a malformed id names nothing that was shown
	}
	outside, err := in.loadUnbuffered(ctx, refs)
	if err != nil {
		return nil, err
	}
	acked := make([]string, 0, len(ids))
	receipts := map[string][]string{}
	var seen []*request
	var attached []message.Attachment
	in.locked(func() {
		for i, ref := range refs {
			id := ref.ID()
			e := cmp.Or(in.entries[id], outside[id])
			if e == nil {
				if in.confirmedEarlier(ref) {
					acked = append(acked, ids[i])
				}
				continue
			}
			ok, finished := in.confirm(e, ref)
			if ok {
				acked = append(acked, ids[i])
			}
			switch {
			case finished && e.request != nil:
				e.request.seen, seen = true, append(seen, e.request)
			case finished && e.Kind == message.DM:
				receipts[e.From] = append(receipts[e.From], e.ID)
				in.untilTrim--
				attached = append(attached, e.Attachments...)
			}
		}
		in.evict((*entry).cleared)
		if in.untilTrim < 0 {
			in.kick()
		}
		in.signal()
	})
	in.opts.Log.Debug("confirmed", "ids", acked)
	for sender, read := range receipts {
		in.conn.Receipt(sender, mesh.Read, read)
	}
	in.conn.Unhold(attached)
	for _, req := range seen {
		if err := req.claim.Confirm(ctx); err != nil {
			req.check()
		}
	}
	return acked, nil
}

// confirm applies one id to its entry, and reports whether it stands confirmed
// and whether that has just finished the message. It needs mu.
func (in *Inbox) confirm(e *entry, ref message.Ref) (ok, finished bool) {
	mark := e.track.Shown[e.Seq]
	switch {
	case e.track.Done.Has(e.Seq), e.Kind == message.Anycast && mark == mesh.Mark{}, ref.End != 0 && ref.End <= mark.Start:
		return true, false
	case mark.End != cmp.Or(ref.End, len(e.Text)), ref.End != 0 && ref.Start != mark.Start:
		return false, false
	}
	in.edits++
	in.activity.Confirms++
	e.reader = nil
	if mark.End < len(e.Text) {
		e.track.Shown[e.Seq] = mesh.Mark{Start: mark.End}
		return true, false
	}
	if e.Kind != message.Anycast { // which is shown again if it is claimed again
		e.track.Done.Add(e.Seq-1, e.Seq)
	}
	delete(e.track.Shown, e.Seq)
	return true, true
}

// confirmedEarlier knows the messages that left the buffer and need no look-up. It needs mu.
func (in *Inbox) confirmedEarlier(ref message.Ref) bool {
	if ref.Store == in.mail.feed.Store() {
		return in.mail.track.Done.Has(ref.Seq)
	}
	it, ok := in.recent.items[ref.ID()]
	ch := in.channels[it.Channel]
	if it.Kind == message.Anycast {
		return ref.End == 0 // the rest of a long one is still to come
	}
	return ok && (ch == nil || ch.live.track.Done.Has(ref.Seq))
}

// loadUnbuffered returns entries, outside any lane, for shown messages that the buffer has not reached.
func (in *Inbox) loadUnbuffered(ctx context.Context, refs []message.Ref) (map[string]*entry, error) {
	var missing []string
	in.locked(func() {
		for _, ref := range refs {
			_, shown := in.mail.track.Shown[ref.Seq]
			if ref.Seq != 0 && in.entries[ref.ID()] == nil && !in.confirmedEarlier(ref) && (shown || ref.Store != in.mail.feed.Store()) {
				missing = append(missing, ref.ID())
			}
		}
	})
	found := map[string]*entry{}
	for _, id := range missing {
		r, err := in.conn.Lookup(ctx, id)
		if errors.Is(err, message.NotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		in.locked(func() {
			switch ch := in.channels[r.Channel]; {
			case ch != nil:
				found[id] = &entry{Record: r, track: ch.live.track}
			case r.Kind == message.DM && r.To == "":
				found[id] = &entry{Record: r, track: in.mail.track}
			case r.Kind == message.Anycast && slices.Contains(in.conn.Roles(), r.Role):
				found[id] = &entry{Record: r, track: in.roleTrack(r.Role)}
			}
		})
	}
	return found, nil
}

// Release ends r's leases on ids, and returns those that it held. The messages
// come back after delay; a request goes to another holder at once, and uses
// up one of its tries if tried.
func (r *Reader) Release(ctx context.Context, ids []string, delay time.Duration, tried bool) []string {
	released := []string{}
	var entries []*entry
	r.in.locked(func() {
		for _, id := range ids {
			ref, _ := message.ParseID(id)
			if e := r.in.entries[ref.ID()]; e != nil && e.reader == r {
				released, entries = append(released, id), append(entries, e)
			}
		}
	})
	r.release(ctx, entries, delay, tried)
	return released
}

// Close releases all of r's leases.
func (r *Reader) Close(ctx context.Context) {
	var entries []*entry
	r.in.locked(func() {
		r.closed = true
		for _, e := range r.in.entries {
			if e.reader == r {
				entries = append(entries, e)
			}
		}
	})
	r.release(ctx, entries, 0, true)
}

func (r *Reader) release(ctx context.Context, entries []*entry, delay time.Duration, tried bool) {
	if len(entries) == 0 {
		return
	}
	in := r.in
	in.handBack(ctx, entries, delay, tried)
	in.locked(func() {
		for _, e := range entries {
			e.reader, e.hidden = nil, time.Now().Add(delay)
		}
		in.activity.Releases++
		in.signal()
	})
	if delay > 0 {
		time.AfterFunc(delay, func() { in.locked(func() { in.arrived(true) }) })
	}
}

// Find returns a message to reply to, without its text. One shown lately is
// found even if the mailbox has had to let go of it.
func (in *Inbox) Find(ctx context.Context, id string) (it message.Item, err error) {
	ref, err := message.ParseID(id)
	if err != nil {
		return it, err
	}
	var ok bool
	if in.locked(func() { it, ok = in.recent.items[ref.ID()] }); ok {
		return it, nil
	}
	r, err := in.conn.Lookup(ctx, id)
	if errors.Is(err, message.NotFound) {
		err = cmp.Or(in.conn.Ended(ctx, ref), err)
	}
	return r.Item, err
}

// recent remembers the last messages shown, without their text.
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
