package artifact

import (
	"context"
	"errors"
	"time"

	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/mesh/task"
)

// Need is why an artifact is kept however old it is.
type Need string

// The needs.
const (
	UnreadMail     Need = "unread mail"
	OpenRequest    Need = "an open request"
	DeadLetterNeed Need = "a dead letter"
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

// fileHold is a mail.Hold with what its subject says.
type fileHold struct {
	mail.Hold
	id, key, by string
	at          time.Time
}

// uses returns what the holds say of each of the agent's artifacts. Mail's holds
// from before checkBefore are checked against the reader's mailbox.
func (c *client) uses(ctx context.Context, checkBefore time.Time) (uses, error) {
	type ending struct{ key, reader string }
	all, ended := uses{}, map[ending]bool{}
	var open, requests []fileHold
	err := c.Store.Each(ctx, wire.FileStream(c.Agent()), store.Query{Seq: 1, Filter: wire.Hold(c.Agent()+".*.*", "*")}, func(s store.Message) {
		h := fileHold{id: wire.FromEnd(s.Subject, 2), by: s.Publisher(), at: s.Time}
		if h.key = c.Agent() + "." + h.id + "." + wire.FromEnd(s.Subject, 1); wire.Decode(s.Data, &h.Hold) != nil {
			return
		}
		switch all.add(h.id, "", s.Time); { // so a reader has time to fetch what it has just read of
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
		case h.Reader == mail.DeadLetterReader:
			all.add(h.id, DeadLetterNeed, h.at)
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
// the reader's own record was lost, or the sender died between the hold and the mail.
func (c *client) addMailUses(ctx context.Context, all uses, reader string, holds []fileHold, checkBefore time.Time) error {
	if errors.Is(c.Directory.CheckNotForgotten(ctx, reader), message.NotFound) {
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
		if _, err := c.Store.Put(ctx, wire.Hold(h.key, c.Agent()), mail.Hold{Reader: reader, Ended: true}); err != nil {
			return err
		}
		all.add(h.id, "", c.Now())
	}
	return nil
}

// unreadHoldsOf is UnreadHolds, or nil if the agent cannot find out.
func (c *client) unreadHoldsOf(ctx context.Context, reader string) map[string]bool {
	look := c.Store.Privileged.UnreadHolds
	if reader == c.Agent() {
		look = c.Mail.UnreadHolds
	} else if look == nil {
		return nil
	}
	holds, err := look(ctx, reader)
	if err != nil {
		c.Store.Log.Debug("holds could not be checked", "reader", reader, "err", err)
		return nil
	}
	return holds
}

func (c *client) addRequestUses(ctx context.Context, all uses, holds []fileHold) error {
	var reqs []task.Ref
	place := map[task.Ref]int{}
	for _, h := range holds {
		r := task.Ref{Role: h.Role, Asker: h.by, Seq: h.Request}
		if _, have := place[r]; !have && h.Request != 0 && message.ValidName(h.Role) {
			place[r], reqs = len(reqs), append(reqs, r)
		}
	}
	standings, err := c.Tasks.Statuses(ctx, reqs...)
	for _, h := range holds {
		var s task.Status
		if i, known := place[task.Ref{Role: h.Role, Asker: h.by, Seq: h.Request}]; known {
			s = standings[i]
		}
		switch expires := h.at.Add(min(h.Until, message.MaxExpiry)); {
		case s.End != "":
			all.add(h.id, "", s.EndAt)
		case s.State(c.Now(), expires) == mail.Expired:
			all.add(h.id, "", expires)
			all.add(h.id, "", s.At)
		default:
			all.add(h.id, OpenRequest, h.at)
		}
	}
	return err
}
