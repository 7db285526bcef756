package mesh

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// Notes are written once either of these is reached.
const (
	noteDelay = 20 * time.Millisecond
	maxNotes  = 32
)

// notes are records that may lag or be lost: copies and receipts. They go out
// together a little later, so that no send or read shares its time with one.
type notes struct {
	mu      sync.Mutex
	waiting []note
	latest  int64 // the time of the last copy

	made, stored atomic.Int64
}

type note struct {
	subject string
	body    wire.Record
}

// addNote runs add under the notes' lock, and sees to it that they are written.
func (c *Conn) addNote(add func()) {
	n := &c.notes
	n.mu.Lock()
	if len(n.waiting) == 0 {
		time.AfterFunc(noteDelay, c.writeNotes)
	}
	add()
	n.made.Add(1)
	full := len(n.waiting) >= maxNotes
	n.mu.Unlock()
	if full {
		c.writeNotes()
	}
}

func (c *Conn) note(subject string, body wire.Record) {
	c.addNote(func() { c.notes.waiting = append(c.notes.waiting, note{subject, body}) })
}

func (c *Conn) writeNotes() {
	c.notes.mu.Lock()
	defer c.notes.mu.Unlock()
	for _, n := range c.notes.waiting {
		if err := c.nc.Publish(n.subject, wire.Encode(n.body)); err != nil {
			c.opts.Log.Debug("a note was not stored", "subject", n.subject, "err", err)
		}
	}
	c.notes.waiting = nil
}

// storeNotes returns once the agent's log has every note made so far.
func (c *Conn) storeNotes(ctx context.Context) error {
	made := c.notes.made.Load()
	if c.writeNotes(); made == c.notes.stored.Load() {
		return nil
	}
	// The log takes writes in order, so its refusal of this one comes after them.
	if _, err := c.putBytes(ctx, wire.Due(c.Agent()), nil, jetstream.WithExpectLastSequence(math.MaxInt64)); !errors.Is(err, message.Conflict) {
		return err
	}
	c.notes.stored.Store(made)
	return nil
}
