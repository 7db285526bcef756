package mesh

import (
	"context"
	"errors"
	"time"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// CollectFiles removes the agent's artifacts that nobody has used or held for
// as long as the space keeps things, and the pieces of puts that died.
func (c *Conn) CollectFiles(ctx context.Context) error {
	me, stream := c.Agent(), wire.FileStream(c.Agent())
	if used, err := c.FilesUsed(ctx, false); used == 0 {
		return err
	}
	keep, err := c.Keep(ctx)
	if err != nil {
		return err
	}
	cutoff, heads := c.Now().Add(-keep), map[string]Piece{}
	if err := c.each(ctx, stream, query{Seq: 1, Filter: wire.Piece(me, "*", HeadPiece)}, func(s stored) {
		if head, err := asPiece(s); err == nil {
			heads[wire.FromEnd(s.subject, 1)] = head
		}
	}); err != nil {
		return err
	}
	held, err := c.heldSince(ctx, cutoff)
	if err != nil {
		return err
	}
	for id, head := range heads {
		if whole := len(head.Data) > 0; whole && (held[id] || head.Written.After(cutoff)) || !whole && c.beingPut(ctx, id) {
			continue
		}
		// Emptied first, so that a use or a finish that has come since keeps it.
		if _, err := c.PutHead(ctx, id, nil, head.Revision); errors.Is(err, message.Conflict) {
			continue
		} else if err != nil {
			return err
		}
		if err := c.DropFile(ctx, id); err != nil {
			return err
		}
	}
	return c.dropPacked(ctx, cutoff.Add(-keep), heads)
}

// FilesHeld counts the agent's artifacts that unread mail or an open request carries.
func (c *Conn) FilesHeld(ctx context.Context) (n int, err error) {
	if used, err := c.FilesUsed(ctx, false); used == 0 {
		return 0, err
	}
	held, err := c.heldSince(ctx, c.Now())
	for _, is := range held {
		if is {
			n++
		}
	}
	return n, err
}

// DropFile removes an artifact's pieces.
func (c *Conn) DropFile(ctx context.Context, id string) error {
	me := c.Agent()
	return errors.Join(c.purgeFiles(ctx, wire.Hold(me+"."+id+".*", "*")), c.purgeFiles(ctx, wire.Piece(me, id, "*")))
}

func (c *Conn) purgeFiles(ctx context.Context, filter string) error {
	return c.api(ctx, wire.Purge(wire.FileStream(c.Agent())), map[string]string{"filter": filter}, nil)
}

func (c *Conn) beingPut(ctx context.Context, id string) bool {
	absent := c.absent.probe(c.nc, wire.Putting(c.Agent(), id))
	// A request that a stream answers gives a cluster time to say "no responders".
	_, err := c.info(ctx, wire.FileStream(c.Agent()))
	return !absent() || err != nil
}

// heldSince returns the artifacts that unread mail carries, or that any message has since cutoff.
func (c *Conn) heldSince(ctx context.Context, cutoff time.Time) (map[string]bool, error) {
	type hold struct{ id, token, reader string }
	held, open, ended := map[string]bool{}, []hold{}, map[hold]bool{}
	err := c.each(ctx, wire.FileStream(c.Agent()), query{Seq: 1, Filter: wire.Hold(c.Agent()+".*.*", "*")}, func(s stored) {
		var note holdNote
		h := hold{wire.FromEnd(s.subject, 2), wire.FromEnd(s.subject, 1), s.publisher()}
		switch {
		case wire.Decode(s.data, &note) != nil:
		case s.time.Add(min(note.Until, message.MaxExpiry)).After(cutoff):
			held[h.id] = true // so a reader has time to fetch what it has just read of
		case note.Ended:
			ended[h] = true
		case note.Reader != "":
			open = append(open, hold{h.id, h.token, note.Reader})
		}
	})
	for _, h := range open {
		held[h.id] = held[h.id] || !ended[h]
	}
	return held, err
}

// dropPacked removes the old records whose artifacts are gone.
func (c *Conn) dropPacked(ctx context.Context, cutoff time.Time, heads map[string]Piece) error {
	var gone []string
	err := c.each(ctx, wire.FileStream(c.Agent()), query{Seq: 1, Filter: wire.Packed(c.Agent(), "*")}, func(s stored) {
		var record PackedRecord
		if wire.Decode(s.data, &record) == nil && heads[record.File].Revision == 0 && s.time.Before(cutoff) {
			gone = append(gone, s.subject)
		}
	})
	for _, subject := range gone {
		if err == nil {
			err = c.purgeFiles(ctx, subject)
		}
	}
	return err
}
