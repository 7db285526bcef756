package store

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

// Pending records are sent once either of these is reached.
const (
	pendingDelay = 20 * time.Millisecond
	maxPending   = 32
)

// AsyncLog writes records that may lag or be lost: copies and receipts. They go out
// together a little later, so that no send or read shares its time with one.
type AsyncLog struct {
	c             *Conn
	mu            sync.Mutex
	pending       []Pending
	added, synced atomic.Int64
}

// Pending is a record that has yet to be sent.
type Pending struct {
	Subject string
	Body    wire.Record
}

// Add queues a record.
func (l *AsyncLog) Add(subject string, body wire.Record) {
	l.Edit(func(pending []Pending) []Pending { return append(pending, Pending{subject, body}) })
}

// Edit adds to the queue or merges into it. Calls of edit do not overlap.
func (l *AsyncLog) Edit(edit func([]Pending) []Pending) {
	l.mu.Lock()
	if len(l.pending) == 0 {
		time.AfterFunc(pendingDelay, l.Send)
	}
	l.pending = edit(l.pending)
	l.added.Add(1)
	full := len(l.pending) >= maxPending
	if l.mu.Unlock(); full {
		l.Send()
	}
}

// Send publishes the queue now, and waits for no answer.
func (l *AsyncLog) Send() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.pending {
		if err := l.c.nc.Publish(p.Subject, wire.Encode(p.Body)); err != nil {
			l.c.Log.Debug("a record was not stored", "subject", p.Subject, "err", err)
		}
	}
	l.pending = nil
}

// Sync returns once the agent's log has every record added so far.
func (l *AsyncLog) Sync(ctx context.Context) error {
	added := l.added.Load()
	if l.Send(); added == l.synced.Load() {
		return nil
	}
	// The log takes writes in order, so its refusal of this one comes after them.
	if _, err := l.c.PutBytes(ctx, wire.Due(l.c.Agent()), nil, jetstream.WithExpectLastSequence(math.MaxInt64)); !errors.Is(err, message.Conflict) {
		return err
	}
	l.synced.Store(added)
	return nil
}
