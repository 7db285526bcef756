package mesh

import (
	"sync"
	"time"

	"github.com/meshmail/meshmail/mesh/internal/wire"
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
}

type note struct {
	subject string
	body    any
}

func (n *notes) add(c *Conn, add func()) {
	n.mu.Lock()
	if len(n.waiting) == 0 {
		time.AfterFunc(noteDelay, c.writeNotes)
	}
	add()
	full := len(n.waiting) >= maxNotes
	n.mu.Unlock()
	if full {
		c.writeNotes()
	}
}

func (c *Conn) note(subject string, body any) {
	c.notes.add(c, func() { c.notes.waiting = append(c.notes.waiting, note{subject, body}) })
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
