package mesh

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// holdNote is a request to keep an artifact, or the end of that.
type holdNote struct {
	// Reader is whose confirmation ends the hold, or deadLetterReader. Without one it ends with Until.
	Reader string        `msgpack:"reader,omitempty"`
	Until  time.Duration `msgpack:"until,omitempty"`
	Ended  bool          `msgpack:"ended,omitempty"`
	// Role and Request name the request that carries the artifact. The hold then ends with it, early or late.
	Role    string `msgpack:"-" added:"role"`
	Request uint64 `msgpack:"-" added:"request"`
}

// deadLetterReader is the Reader of a dead letter's hold. No agent can have that name.
const deadLetterReader = "@dead"

// HoldKey returns a new Hold for an attachment.
func HoldKey(owner, id string) string { return owner + "." + id + "." + rand.Text() }

// hold has a draft's attachments kept for its readers, or with ended withdraws that.
func (c *Conn) hold(ctx context.Context, d Draft, ended bool) error {
	note := holdNote{Until: d.Expires, Ended: ended}
	if d.Kind == message.DM {
		note.Reader = d.To
	}
	return c.putHolds(ctx, d.Attachments, "", note)
}

// holdDead has a dead letter's attachments kept, or with ended withdraws that. The
// holds are apart from the request's own, which a retry uses again.
func (c *Conn) holdDead(ctx context.Context, request uint64, attachments []message.Attachment, ended bool) error {
	return c.putHolds(ctx, attachments, "_"+wire.Token(request), holdNote{Reader: deadLetterReader, Ended: ended})
}

func (c *Conn) putHolds(ctx context.Context, attachments []message.Attachment, suffix string, note holdNote) error {
	for _, a := range attachments {
		if a.Hold == "" {
			continue
		}
		owner, _, _ := strings.Cut(a.Hold, ".")
		if note.Reader == deadLetterReader && c.forgotten(ctx, owner) != nil {
			continue // with its artifacts
		}
		if _, err := c.put(ctx, wire.Hold(a.Hold+suffix, c.Agent()), note); err != nil {
			return err
		}
	}
	return nil
}

// Unhold says that the agent has read the mail that carried attachments. It goes
// out at once, ahead of the read position, so that a crash does not leave them held.
func (c *Conn) Unhold(attachments []message.Attachment) {
	for _, a := range attachments {
		if a.Hold != "" {
			c.note(wire.Hold(a.Hold, c.Agent()), holdNote{Ended: true})
		}
	}
	if len(attachments) > 0 {
		c.writeNotes()
	}
}

// UnreadHolds returns the Hold of each attachment of an agent's unread mail.
// For another agent it takes the operator's credential.
func (c *Conn) UnreadHolds(ctx context.Context, agent string) (map[string]bool, error) {
	position, _, err := c.LoadPosition(ctx, agent)
	if err != nil {
		return nil, err
	}
	box, read, holds := Mailbox(agent), position.Track(MailTrack).Done, map[string]bool{}
	var newer error
	err = c.each(ctx, box.stream, query{Seq: read.Skip(0) + 1}, func(s stored) {
		if read.Has(s.seq) {
			return
		}
		r := c.record(box, s)
		if errors.Is(r.Fault, ErrNewer) {
			newer = r.Fault
		}
		for _, a := range r.Attachments {
			holds[a.Hold] = true
		}
	})
	return holds, errors.Join(err, newer)
}

// Need is why an artifact is kept however old it is.
type Need string

// The needs.
const (
	UnreadMail  Need = "unread mail"
	OpenRequest Need = "an open request"
	DeadLetter  Need = "a dead letter"
	// Running is a plan that has pinned the artifact, or a put that has yet to finish.
	Running Need = "a running plan"
)

// use is what an artifact's holds say of it: what needs it now, and when something last did.
type use struct {
	need Need
	last time.Time
}

type uses map[string]use

func (all uses) add(id string, need Need, last time.Time) {
	u := all[id]
	if need != "" {
		u.need = need
	}
	if last.After(u.last) {
		u.last = last
	}
	all[id] = u
}

// fileHold is a holdNote with what its subject says.
type fileHold struct {
	holdNote
	id, key, by string
	at          time.Time
}

// uses returns what the holds say of each of the agent's artifacts. Mail's holds
// from before checkBefore are checked against the reader's mailbox.
func (c *Conn) uses(ctx context.Context, checkBefore time.Time) (uses, error) {
	type ending struct{ key, reader string }
	all, ended := uses{}, map[ending]bool{}
	var open, requests []fileHold
	err := c.each(ctx, wire.FileStream(c.Agent()), query{Seq: 1, Filter: wire.Hold(c.Agent()+".*.*", "*")}, func(s stored) {
		h := fileHold{id: wire.FromEnd(s.subject, 2), by: s.publisher(), at: s.time}
		if h.key = c.Agent() + "." + h.id + "." + wire.FromEnd(s.subject, 1); wire.Decode(s.data, &h.holdNote) != nil {
			return
		}
		switch all.add(h.id, "", s.time); { // so a reader has time to fetch what it has just read of
		case h.Ended:
			ended[ending{h.key, h.by}], ended[ending{h.key, h.Reader}] = true, true
		case h.Reader != "":
			open = append(open, h)
		case h.Until > 0:
			requests = append(requests, h)
		}
	})
	if err != nil {
		return nil, err
	}
	unread := map[string][]fileHold{}
	for _, h := range open {
		switch {
		case ended[ending{h.key, h.Reader}]:
		case h.Reader == deadLetterReader:
			all.add(h.id, DeadLetter, h.at)
		case message.ValidName(h.Reader):
			unread[h.Reader] = append(unread[h.Reader], h)
		}
	}
	for reader, holds := range unread {
		if err := c.addMailUses(ctx, all, reader, holds, checkBefore); err != nil {
			return nil, err
		}
	}
	return all, c.addRequestUses(ctx, all, requests)
}

// addMailUses adds a reader's holds, and ends the old ones that no unread mail stands behind:
// the reader's own word was lost, or the sender died between the hold and the mail.
func (c *Conn) addMailUses(ctx context.Context, all uses, reader string, holds []fileHold, checkBefore time.Time) error {
	if errors.Is(c.forgotten(ctx, reader), message.NotFound) {
		return nil
	}
	var carried map[string]bool
	if holds[0].at.Before(checkBefore) {
		carried = c.unreadHoldsOf(ctx, reader)
	}
	for _, h := range holds {
		if carried == nil || carried[h.key] || !h.at.Before(checkBefore) {
			all.add(h.id, UnreadMail, h.at)
			continue
		}
		if _, err := c.put(ctx, wire.Hold(h.key, c.Agent()), holdNote{Reader: reader, Ended: true}); err != nil {
			return err
		}
		all.add(h.id, "", c.Now())
	}
	return nil
}

// unreadHoldsOf is UnreadHolds, or nil if the agent cannot find out.
func (c *Conn) unreadHoldsOf(ctx context.Context, reader string) map[string]bool {
	look := c.opts.UnreadHolds
	if reader == c.Agent() {
		look = c.UnreadHolds
	} else if look == nil {
		return nil
	}
	holds, err := look(ctx, reader)
	if err != nil {
		c.opts.Log.Debug("holds could not be checked", "reader", reader, "err", err)
		return nil
	}
	return holds
}

func (c *Conn) addRequestUses(ctx context.Context, all uses, holds []fileHold) error {
	var reqs []request
	place := map[request]int{}
	for _, h := range holds {
		r := request{h.Role, h.by, h.Request}
		if _, have := place[r]; !have && h.Request != 0 && message.ValidName(h.Role) {
			place[r], reqs = len(reqs), append(reqs, r)
		}
	}
	standings, err := c.recorded(ctx, reqs...)
	for _, h := range holds {
		var s standing
		if i, known := place[request{h.Role, h.by, h.Request}]; known {
			s = standings[i]
		}
		switch expires := h.at.Add(min(h.Until, message.MaxExpiry)); {
		case s.end != "":
			all.add(h.id, "", s.endAt)
		case s.state(c.Now(), expires) == Expired:
			all.add(h.id, "", expires)
			all.add(h.id, "", s.at)
		default:
			all.add(h.id, OpenRequest, h.at)
		}
	}
	return err
}
