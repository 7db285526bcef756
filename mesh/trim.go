package mesh

import (
	"context"

	"github.com/meshmail/meshmail/mesh/internal/wire"
)

// Trim removes the agent's read mail once it is older than the space keeps
// posts, or fills a quarter of the mailbox. It returns how many more messages
// may be read before it should run again.
func (c *Conn) Trim(ctx context.Context, read Spans) (int, error) {
	stream := wire.MailStream(c.Agent())
	box, err := c.info(ctx, stream)
	if err != nil || box.State.Msgs == 0 {
		return int(box.Config.MaxMsgs / 8), err
	}
	keep, err := c.Keep(ctx)
	if err != nil {
		return 0, err
	}
	kept := int(box.State.Msgs) - read.Gaps(box.State.FirstSeq-1, box.State.LastSeq).Len()
	room, upTo := int(box.Config.MaxMsgs/8), uint64(0)
	if kept > room {
		upTo = nthRead(read, box.State.FirstSeq, box.State.NumDeleted+kept-room)
	}
	if cutoff := c.Now().Add(-keep); box.State.FirstTime.Before(cutoff) {
		young, err := c.first(ctx, stream, query{Since: &cutoff})
		if err != nil {
			return 0, err
		}
		if young.seq == 0 {
			young.seq = box.State.LastSeq + 1
		}
		upTo = max(upTo, young.seq-1)
	}
	_, err = c.removeRead(ctx, c.Agent(), read, box.State.FirstSeq, upTo)
	return room, err
}

// MakeRoom removes the older half of an agent's read mail, and reports whether
// there was any. For another agent it takes the operator's credential.
func (c *Conn) MakeRoom(ctx context.Context, agent string) (bool, error) {
	position, _, err := c.LoadPosition(ctx, agent)
	if err != nil {
		return false, err
	}
	box, err := c.info(ctx, wire.MailStream(agent))
	if err != nil || box.State.Msgs == 0 {
		return false, err
	}
	read := position.Track(MailTrack).Done
	kept := int(box.State.Msgs) - read.Gaps(box.State.FirstSeq-1, box.State.LastSeq).Len()
	if kept <= 0 {
		return false, nil
	}
	return c.removeRead(ctx, agent, read, box.State.FirstSeq, nthRead(read, box.State.FirstSeq, box.State.NumDeleted+(kept+1)/2))
}

// nthRead returns the nth sequence in read, counting from first.
func nthRead(read Spans, first uint64, n int) (seq uint64) {
	for _, sp := range read {
		if after := max(sp.After, first-1); sp.UpTo > after && n > 0 {
			take := min(uint64(n), sp.UpTo-after)
			seq, n = after+take, n-int(take)
		}
	}
	return seq
}

// removeRead removes read mail from first to upTo, and reports whether it removed any.
func (c *Conn) removeRead(ctx context.Context, agent string, read Spans, first, upTo uint64) (removed bool, err error) {
	feed := Mailbox(agent)
	floor := min(read.Skip(first-1), upTo)
	if floor >= first {
		if err := c.api(ctx, wire.Purge(feed.stream), map[string]any{"seq": floor + 1}, nil); err != nil {
			return false, err
		}
		removed = true
	}
	if floor == upTo {
		return removed, nil
	}
	// Behind an unread message a purge cannot reach, and each delete costs a sync.
	const most = 1024
	for after, n := floor, 0; after < upTo && n < most; {
		b, err := c.get(ctx, feed.stream, query{Seq: after + 1, Batch: most, MaxBytes: pageBytes})
		if err != nil || b.last == 0 {
			return removed, err
		}
		for _, s := range b.msgs {
			if s.seq <= upTo && read.Has(s.seq) {
				if err := c.remove(ctx, feed.stream, s.seq); err != nil {
					return removed, err
				}
				removed, n = true, n+1
			}
		}
		after = b.last
	}
	return removed, nil
}
