package artifact

import (
	"context"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"time"

	"github.com/meshmail/meshmail/mesh"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// client moves the sealed pieces of artifacts, and knows what still needs each. Store gives them meaning.
type client struct{ *mesh.Conn }

// HeadPiece names an artifact's first and last write. It is empty until the artifact is whole.
const HeadPiece = "head"

// Piece is a stored piece. Its Revision is 0 if there is none.
type Piece struct {
	Data []byte
	// Label, in a head, lets the owner alone recover the artifact's id.
	Label    []byte    `msgpack:"-" added:"label"`
	Revision uint64    `msgpack:"-"`
	Written  time.Time `msgpack:"-"`
}

// Schema implements wire.Record.
func (Piece) Schema() wire.Schema { return wire.PieceSchema }

// EncodeMsgpack makes the record's body the data alone, as in wire.Bytes.
func (p Piece) EncodeMsgpack(enc *msgpack.Encoder) error { return enc.EncodeBytes(p.Data) }

// DecodeMsgpack undoes EncodeMsgpack.
func (p *Piece) DecodeMsgpack(dec *msgpack.Decoder) error { return dec.Decode(&p.Data) }

func asPiece(s store.Message) (p Piece, err error) {
	if s.Seq != 0 {
		p.Data = make([]byte, 0, len(s.Data)) // or the decoder grows it step by step
		err = wire.Decode(s.Data, &p)
	}
	p.Revision, p.Written = s.Seq, s.Time
	return p, err
}

// FilePad returns bytes that only the agent's credential can derive, and that differ for each artifact.
func (c *client) FilePad(id string) []byte {
	pad, _ := hkdf.Key(sha256.New, []byte(c.Store.Credential().Seed), nil, "artifact label "+id, sha256.Size) // fails only for a huge length
	return pad
}

// CountPieces returns how many pieces follow the head of one of the agent's artifacts.
func (c *client) CountPieces(ctx context.Context, id string) (int, error) {
	n, err := c.Feeds.Count(ctx, feed.Feed{Stream: wire.FileStream(c.Agent()), Filter: wire.Piece(c.Agent(), id, "*")}, 0)
	return n - 1, err
}

// FilesUsed returns the size of the agent's artifacts. With create, it first sets up their stream if need be.
func (c *client) FilesUsed(ctx context.Context, create bool) (int64, error) {
	exists, err := c.Directory.Exists(ctx, directory.FileStore, c.Agent())
	if err != nil || !exists {
		if err == nil && create && c.Store.Privileged.MakeFiles != nil {
			err = c.Store.Privileged.MakeFiles(ctx)
		}
		return 0, err
	}
	info, err := c.Store.Info(ctx, wire.FileStream(c.Agent()))
	return int64(info.State.Bytes), err
}

// Putting marks an artifact as being stored or needed by a live process, until done is called.
func (c *client) Putting(id string) (done func(), err error) {
	sub, err := c.Store.Signals.Handle(wire.Putting(c.Agent(), id), func(*store.Signal) {})
	return func() { _ = sub.Unsubscribe() }, err
}

// PutPiece stores a piece of one of the agent's artifacts.
func (c *client) PutPiece(ctx context.Context, id, piece string, data []byte) error {
	_, err := c.Store.Put(ctx, wire.Piece(c.Agent(), id, piece), wire.Bytes(data))
	if errors.Is(err, message.Full) {
		err = message.Full.Errorf("the artifacts of %s are at %w; remove some", c.Agent(), c.Store.ExplainCap(ctx, wire.FileStream(c.Agent()), err))
	}
	return err
}

// PutHead replaces an artifact's head. It fails with message.Conflict unless head.Revision is the stored one.
func (c *client) PutHead(ctx context.Context, id string, head Piece) (uint64, error) {
	// With a nonce, a repeat after a lost acknowledgement does not look like another writer.
	ack, err := c.Store.Put(ctx, wire.Piece(c.Agent(), id, HeadPiece), head,
		store.IfRevision(head.Revision), store.Once(rand.Text()))
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}

// GetPiece returns a piece of any agent's artifact.
func (c *client) GetPiece(ctx context.Context, owner, id, piece string) (p Piece, _ error) {
	if exists, err := c.Directory.Exists(ctx, directory.FileStore, owner); !exists {
		return Piece{}, err
	}
	for range store.Tries(time.Second) {
		s, err := c.Store.LastOwn(ctx, wire.FileStream(owner), wire.Piece(owner, id, piece))
		if err != nil {
			return Piece{}, err
		}
		if p, err = asPiece(s); len(p.Data) > 0 || !c.Store.Clustered() {
			return p, err
		}
	}
	return p, nil
}

// PackedRecord says which artifact holds a tool call's output.
type PackedRecord struct {
	File   string `msgpack:"file"`
	Handle string `msgpack:"handle"`
	Tool   string `msgpack:"tool"`
	// Digests are those of the texts that the artifact can stand in for.
	Digests [][32]byte `msgpack:"digests"`
}

// Schema implements wire.Record.
func (PackedRecord) Schema() wire.Schema { return wire.PackedSchema }

// PutPacked stores the record of a tool call, whose name must be a subject token.
func (c *client) PutPacked(ctx context.Context, call string, record PackedRecord) error {
	_, err := c.Store.Put(ctx, wire.Packed(c.Agent(), call), record)
	return err
}

// GetPacked returns the records that there are of calls.
func (c *client) GetPacked(ctx context.Context, calls []string) (map[string]PackedRecord, error) {
	records := map[string]PackedRecord{}
	if exists, err := c.Directory.Exists(ctx, directory.FileStore, c.Agent()); !exists {
		return records, err
	}
	subjects := make([]string, len(calls))
	for i, call := range calls {
		subjects[i] = wire.Packed(c.Agent(), call)
	}
	return records, c.Store.LastOfEach(ctx, wire.FileStream(c.Agent()), subjects, func(s store.Message) {
		var record PackedRecord
		if wire.Decode(s.Data, &record) == nil {
			records[wire.FromEnd(s.Subject, 0)] = record
		}
	})
}
