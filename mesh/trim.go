package mesh

import (
	"cmp"
	"context"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/internal/wire"
)

// TrimAfterBytes is the most mail that a reader confirms between two calls of Trim.
const TrimAfterBytes = 32 << 20

// Trim removes the agent's read mail once it is older than the space keeps posts, or
// takes an eighth of the mailbox. It returns how many more messages may be read before
// it should run again. From its first call on, refused senders can ask for more room.
func (c *Conn) Trim(ctx context.Context, read Spans) (int, error) {
	if err := c.serveRoom(); err != nil {
		return 0, err
	}
	box, err := c.info(ctx, wire.MailStream(c.Agent()))
	if err != nil {
		return 0, err
	}
	posts, err := c.info(ctx, wire.Posts)
	if err != nil {
		return 0, err
	}
	c.ensureCaps(ctx, posts.Config, box.Config)
	if cutoff := c.Now().Add(-posts.Config.MaxAge); box.State.Msgs > 0 && box.State.FirstTime.Before(cutoff) {
		young, err := c.first(ctx, box.Config.Name, query{Since: &cutoff})
		if err != nil {
			return 0, err
		}
		old := cmp.Or(young.seq, box.State.LastSeq+1) - 1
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
func (c *Conn) shrink(ctx context.Context, box jetstream.StreamInfo, read Spans, upTo uint64, surplus func(jetstream.StreamInfo, Spans) int) (jetstream.StreamInfo, error) {
	for {
		before := countRead(box, read)
		removed, err := c.removeRead(ctx, box, read, surplus(box, read), upTo)
		if !removed || err != nil {
			return box, err
		}
		if box, err = c.info(ctx, box.Config.Name); err != nil || countRead(box, read) >= before {
			return box, err
		}
	}
}

// countRead returns how many of a mailbox's messages are read.
func countRead(box jetstream.StreamInfo, read Spans) int {
	if box.State.Msgs == 0 {
		return 0
	}
	return int(box.State.Msgs) - read.Gaps(box.State.FirstSeq-1, box.State.LastSeq).Len()
}

// excess estimates how many read messages must go for the rest to fit in an eighth of the mailbox.
func excess(box jetstream.StreamInfo, read Spans) int {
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
func (c *Conn) MakeRoom(ctx context.Context, agent string) (bool, error) {
	position, _, err := c.LoadPosition(ctx, agent)
	if err != nil {
		return false, err
	}
	box, err := c.info(ctx, wire.MailStream(agent))
	if err != nil {
		return false, err
	}
	const most = 1024 // a sender is waiting
	read := position.Track(MailTrack).Done
	return c.removeRead(ctx, box, read, min((countRead(box, read)+1)/2, most), box.State.LastSeq)
}

// removeRead removes up to n of the oldest read messages, none past upTo, and reports whether it removed any.
func (c *Conn) removeRead(ctx context.Context, box jetstream.StreamInfo, read Spans, n int, upTo uint64) (bool, error) {
	stream, first := box.Config.Name, box.State.FirstSeq
	if n <= 0 || box.State.Msgs == 0 || len(read) == 0 {
		return false, nil
	}
	if floor := min(read.Skip(first-1), upTo, first-1+uint64(n)); floor >= first {
		return true, c.api(ctx, wire.Purge(stream), map[string]any{"seq": floor + 1}, nil)
	}
	// Behind an unread message, one purge takes a subject's read mail up to that subject's
	// first unread message. What lies behind that is deleted one by one, at a sync each.
	purge, blocked, removed := map[string]uint64{}, map[string]bool{}, false
	upTo = min(upTo, read[len(read)-1].UpTo)
	for after := first - 1; after < upTo && n > 0; {
		b, err := c.get(ctx, stream, query{Seq: after + 1, Batch: 1024, MaxBytes: pageBytes})
		if err != nil {
			return removed, err
		} else if b.last == 0 {
			break
		}
		for _, s := range b.msgs {
			if s.seq > upTo || n == 0 || !read.Has(s.seq) {
				blocked[s.subject] = true
				continue
			}
			// A sender can put a wildcard in a subject, which as a filter would match unread mail.
			if !blocked[s.subject] && !strings.ContainsAny(s.subject, "*>") {
				purge[s.subject] = s.seq
			} else if err := c.remove(ctx, stream, s.seq); err != nil {
				return removed, err
			}
			removed, n = true, n-1
		}
		after = b.last
	}
	for subject, last := range purge {
		if err := c.api(ctx, wire.Purge(stream), map[string]any{"filter": subject, "seq": last + 1}, nil); err != nil {
			return removed, err
		}
	}
	return removed, nil
}
