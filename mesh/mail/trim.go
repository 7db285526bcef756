package mail

import (
	"cmp"
	"context"
	"strings"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
)

// TrimAfterBytes is the most mail that a reader confirms between two calls of Trim.
const TrimAfterBytes = 32 << 20

// Trim removes the agent's read mail once it is older than the space keeps posts, or
// takes an eighth of the mailbox. It returns how many more messages may be read before
// it should run again. From its first call on, refused senders can ask for more room.
func (c *Client) Trim(ctx context.Context, read feed.Spans) (int, error) {
	if err := c.serveRoom(); err != nil {
		return 0, err
	}
	box, err := c.store.Info(ctx, wire.MailStream(c.store.Agent()))
	if err != nil {
		return 0, err
	}
	posts, err := c.store.Info(ctx, wire.Posts)
	if err != nil {
		return 0, err
	}
	c.ensureCaps(ctx, posts, box)
	if cutoff := c.store.Now().Add(-posts.Config.MaxAge); box.State.Msgs > 0 && box.State.FirstTime.Before(cutoff) {
		young, err := c.store.First(ctx, box.Config.Name, store.Query{Since: &cutoff})
		if err != nil {
			return 0, err
		}
		old := cmp.Or(young.Seq, box.State.LastSeq+1) - 1
		if box, err = c.shrink(ctx, box, read, old, countRead); err != nil {
			return 0, err
		}
	}
	if box, err = c.shrink(ctx, box, read, box.State.LastSeq, excess); err != nil {
		return 0, err
	}
	room := box.Config.MaxMsgs / 8
	if bytes := box.Config.MaxBytes / 8; bytes > 0 && bytes < TrimAfterBytes {
		room = min(room, max(1, bytes/wire.MaxRecord))
	}
	return int(room), nil
}

// shrink removes read mail, none past upTo, until surplus finds no more. It returns the mailbox as that leaves it.
func (c *Client) shrink(ctx context.Context, box store.StreamInfo, read feed.Spans, upTo uint64, surplus func(store.StreamInfo, feed.Spans) int) (store.StreamInfo, error) {
	for {
		before := countRead(box, read)
		removed, err := c.removeRead(ctx, box, read, surplus(box, read), upTo)
		if !removed || err != nil {
			return box, err
		}
		if box, err = c.store.Info(ctx, box.Config.Name); err != nil || countRead(box, read) >= before {
			return box, err
		}
	}
}

// countRead returns how many of a mailbox's messages are read.
func countRead(box store.StreamInfo, read feed.Spans) int {
	if box.State.Msgs == 0 {
		return 0
	}
	return int(box.State.Msgs) - read.Gaps(box.State.FirstSeq-1, box.State.LastSeq).Len()
}

// excess estimates how many read messages must go for the rest to fit in an eighth of the mailbox.
func excess(box store.StreamInfo, read feed.Spans) int {
	kept := int64(countRead(box, read))
	n := kept - box.Config.MaxMsgs/8
	// Only the size of the whole is known, so unread mail counts too.
	if over := int64(box.State.Bytes) - box.Config.MaxBytes/8; box.Config.MaxBytes > 0 && over > 0 && kept > 0 {
		n = max(n, 1+over/int64(box.State.Bytes/box.State.Msgs))
	}
	return int(min(n, kept))
}

// MakeRoom removes some of an agent's oldest read mail, and reports whether
// there was any. For another agent it takes the operator's credential.
func (c *Client) MakeRoom(ctx context.Context, agent string) (bool, error) {
	position, _, err := c.feeds.LoadPosition(ctx, agent)
	if err != nil {
		return false, err
	}
	box, err := c.store.Info(ctx, wire.MailStream(agent))
	if err != nil {
		return false, err
	}
	const most = 1024 // a sender is waiting
	read := position.Track(feed.MailTrack).Done
	return c.removeRead(ctx, box, read, min((countRead(box, read)+1)/2, most), box.State.LastSeq)
}

// removeRead removes up to n of the oldest read messages, none past upTo, and reports whether it removed any.
func (c *Client) removeRead(ctx context.Context, box store.StreamInfo, read feed.Spans, n int, upTo uint64) (bool, error) {
	stream, first := box.Config.Name, box.State.FirstSeq
	if n <= 0 || box.State.Msgs == 0 || len(read) == 0 {
		return false, nil
	}
	if floor := min(read.Skip(first-1), upTo, first-1+uint64(n)); floor >= first {
		return true, c.store.Purge(ctx, stream, "", floor+1)
	}
	// Behind an unread message, one purge takes a subject's read mail up to that subject's
	// first unread message. What lies behind that is deleted one by one, at a sync each.
	purge, blocked, removed := map[string]uint64{}, map[string]bool{}, false
	upTo = min(upTo, read[len(read)-1].UpTo)
	for after := first - 1; after < upTo && n > 0; {
		b, err := c.store.Get(ctx, stream, store.Query{Seq: after + 1, Batch: 1024, MaxBytes: store.PageBytes})
		if err != nil {
			return removed, err
		} else if b.Last == 0 {
			break
		}
		for _, s := range b.Msgs {
			if s.Seq > upTo || n == 0 || !read.Has(s.Seq) {
				blocked[s.Subject] = true
				continue
			}
			// A sender can put a wildcard in a subject, which as a filter would match unread mail.
			if !blocked[s.Subject] && !strings.ContainsAny(s.Subject, "*>") {
				purge[s.Subject] = s.Seq
			} else if err := c.store.Remove(ctx, stream, s.Seq); err != nil {
				return removed, err
			}
			removed, n = true, n-1
		}
		after = b.Last
	}
	for subject, last := range purge {
		if err := c.store.Purge(ctx, stream, subject, last+1); err != nil {
			return removed, err
		}
	}
	return removed, nil
}
