package mesh

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// This file moves an artifact's sealed pieces; package artifact gives them meaning.

// FileStore is the kind under which the directory lists the agents that can store artifacts.
const FileStore message.Kind = "files"

// HeadPiece names an artifact's first and last write. It is empty until the artifact is whole.
const HeadPiece = "head"

// Piece is a stored piece. Its Revision is 0 if there is none.
type Piece struct {
	Data     []byte
	Revision uint64
	Written  time.Time
}

func asPiece(s stored) (p Piece, err error) {
	if p.Revision, p.Written = s.seq, s.time; s.seq != 0 {
		p.Data = make([]byte, 0, len(s.data)) // or the decoder grows it step by step
		err = wire.Decode(s.data, (*wire.Bytes)(&p.Data))
	}
	return p, err
}

// Keep returns how long the space keeps what is no longer in use.
func (c *Conn) Keep(ctx context.Context) (time.Duration, error) {
	info, err := c.info(ctx, wire.Posts)
	return info.Config.MaxAge, err
}

// FilesUsed returns the size of the agent's artifacts. With create, it first sets up their stream if need be.
func (c *Conn) FilesUsed(ctx context.Context, create bool) (int64, error) {
	exists, err := c.exists(ctx, FileStore, c.Agent())
	if err != nil || !exists {
		if err == nil && create && c.opts.MakeFiles != nil {
			err = c.opts.MakeFiles(ctx)
		}
		return 0, err
	}
	info, err := c.info(ctx, wire.FileStream(c.Agent()))
	return int64(info.State.Bytes), err
}

// Putting marks an artifact as being stored by a live process, until done is called.
func (c *Conn) Putting(id string) (done func(), err error) {
	sub, err := c.nc.Subscribe(wire.Putting(c.Agent(), id), func(*nats.Msg) {})
	return func() { _ = sub.Unsubscribe() }, err
}

// PutPiece stores a piece of one of the agent's artifacts.
func (c *Conn) PutPiece(ctx context.Context, id, piece string, data []byte) error {
	_, err := c.put(ctx, wire.Piece(c.Agent(), id, piece), wire.Bytes(data))
	return err
}

// PutHead replaces an artifact's head. It fails with message.Conflict unless revision is the stored one.
func (c *Conn) PutHead(ctx context.Context, id string, data []byte, revision uint64) (uint64, error) {
	// With a nonce, a repeat after a lost acknowledgement does not look like another writer.
	ack, err := c.put(ctx, wire.Piece(c.Agent(), id, HeadPiece), wire.Bytes(data),
		jetstream.WithExpectLastSequencePerSubject(revision), jetstream.WithMsgID(rand.Text()))
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}

// GetPiece returns a piece of any agent's artifact.
func (c *Conn) GetPiece(ctx context.Context, owner, id, piece string) (p Piece, _ error) {
	if exists, err := c.exists(ctx, FileStore, owner); !exists {
		return Piece{}, err
	}
	for range Lagging(time.Second / 2) {
		s, err := c.only(ctx, wire.FileStream(owner), wire.Piece(owner, id, piece))
		if err != nil {
			return Piece{}, err
		}
		if p, err = asPiece(s); len(p.Data) > 0 || !c.clustered {
			return p, err
		}
	}
	return p, nil
}

// holdNote is a sender's request to keep an artifact, or the end of that.
type holdNote struct {
	// Reader is whose confirmation ends the hold. Without one it ends with Until.
	Reader string        `msgpack:"reader,omitempty"`
	Until  time.Duration `msgpack:"until,omitempty"`
	Ended  bool          `msgpack:"ended,omitempty"`
}

// HoldKey returns a new Hold for an attachment.
func HoldKey(owner, id string) string { return owner + "." + id + "." + rand.Text() }

// hold has a draft's attachments kept for its readers, or with ended withdraws that.
func (c *Conn) hold(ctx context.Context, d Draft, ended bool) error {
	note := holdNote{Until: d.Expires, Ended: ended}
	if d.Kind == message.DM {
		note.Reader = d.To
	}
	for _, a := range d.Attachments {
		if _, err := c.put(ctx, wire.Hold(a.Hold, c.Agent()), note); err != nil {
			return err
		}
	}
	return nil
}

// Unhold says that the agent has read the mail that carried attachments.
func (c *Conn) Unhold(attachments []message.Attachment) {
	for _, a := range attachments {
		if a.Hold != "" {
			c.note(wire.Hold(a.Hold, c.Agent()), holdNote{Ended: true})
		}
	}
}

// PackedRecord says which artifact holds a tool call's output.
type PackedRecord struct {
	File   string `msgpack:"file"`
	Handle string `msgpack:"handle"`
	Tool   string `msgpack:"tool"`
	// Digests are those of the texts that the artifact can stand in for.
	Digests [][32]byte `msgpack:"digests"`
}

// PutPacked stores the record of a tool call, whose name must be a subject token.
func (c *Conn) PutPacked(ctx context.Context, call string, record PackedRecord) error {
	_, err := c.put(ctx, wire.Packed(c.Agent(), call), record)
	return err
}

// GetPacked returns the records that there are of calls.
func (c *Conn) GetPacked(ctx context.Context, calls []string) (map[string]PackedRecord, error) {
	records := map[string]PackedRecord{}
	if exists, err := c.exists(ctx, FileStore, c.Agent()); !exists {
		return records, err
	}
	subjects := make([]string, len(calls))
	for i, call := range calls {
		subjects[i] = wire.Packed(c.Agent(), call)
	}
	return records, c.lastOfEach(ctx, wire.FileStream(c.Agent()), subjects, func(s stored) {
		var record PackedRecord
		if wire.Decode(s.data, &record) == nil {
			records[wire.FromEnd(s.subject, 0)] = record
		}
	})
}
