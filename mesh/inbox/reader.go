package inbox

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/meshmail/meshmail/mesh/inbox/internal/machine"
	"github.com/meshmail/meshmail/mesh/message"
)

// Reader is one holder of leases, such as a connection.
type Reader struct {
	in     *Inbox
	id     machine.Reader
	closed bool // guarded by in.mu
	hurry  context.Context
	// Hurry ends the reader's waits, now and from here on.
	Hurry func()
}

// NewReader returns a reader, which must be closed.
func (in *Inbox) NewReader() *Reader {
	hurry, now := context.WithCancel(context.Background())
	return &Reader{in: in, id: machine.Reader(in.readers.Add(1)), hurry: hurry, Hurry: now}
}

// Read returns the most urgent messages that fit, and leases them to r. It reflects every
// send that returned before it was called. If it fails, or ctx has ended, it holds nothing.
func (r *Reader) Read(ctx context.Context, q Query) (Answer, error) {
	in := r.in
	if err := in.catchUp(ctx); err != nil {
		return Answer{}, err
	}
	if q.ReplyTo == "" && !q.Peek {
		in.do(func(m *machine.Machine) { m.Reading(1) })
		defer in.handBackAbandoned(context.WithoutCancel(ctx))
		defer in.do(func(m *machine.Machine) { m.Reading(-1) })
	}
	timeout := time.NewTimer(q.Wait)
	defer timeout.Stop()
	for call := (&machine.Call{Last: q.Wait <= 0}); ; {
		step, changed := in.finish(ctx, call, func(m *machine.Machine, call *machine.Call, now time.Time) machine.Step {
			if r.closed || ctx.Err() != nil {
				return machine.Step{Done: true, Err: cmp.Or(ctx.Err(), context.Canceled)}
			}
			return m.Read(call, r.id, q, now, in.conn.Now().Sub(now))
		})
		err := step.Err
		if err == nil && (call.Last || len(step.Answer.Shown) > 0) {
			return r.deliver(ctx, step)
		}
		if err == nil {
			err = in.saveIfRoom(ctx) // what was confirmed just before must not wait with this read
		}
		// A wait rides out a broker that is away.
		if err != nil && (call.Last || message.CodeOf(err) != message.Unreachable) {
			return Answer{}, err
		}
		select {
		case <-changed:
		case <-timeout.C:
			call.Last = true
		case <-r.hurry.Done():
			call.Last = true
		case <-ctx.Done():
			return Answer{}, ctx.Err()
		}
	}
}

// deliver stores what an answer shows, so that after a crash it comes back marked as redelivered.
func (r *Reader) deliver(ctx context.Context, step machine.Step) (Answer, error) {
	in := r.in
	if err := cmp.Or(in.saveIfRoom(ctx), ctx.Err()); err != nil {
		r.Release(context.WithoutCancel(ctx), message.IDs(step.Answer.Shown), 0, false)
		in.Note(step.Answer.Told...)
		return Answer{}, err
	}
	if in.opts.Log.Enabled(ctx, slog.LevelDebug) {
		in.opts.Log.Debug("shown", "ids", message.IDs(step.Answer.Shown), "held", step.Answer.Held)
	}
	return step.Answer, nil
}

// saveIfRoom lets mail be read on a full disk, at the cost of that mark.
func (in *Inbox) saveIfRoom(ctx context.Context) error {
	if err := in.Save(ctx); message.CodeOf(err) != message.Full {
		return err
	}
	return nil
}

// Release ends r's leases on ids, and returns those that it held. The messages
// come back after delay; a request goes to another holder at once, and uses
// up one of its tries if tried.
func (r *Reader) Release(ctx context.Context, ids []string, delay time.Duration, tried bool) (released []string) {
	var until time.Time
	if delay > 0 {
		until = time.Now().Add(delay)
	}
	var requests []string
	r.in.do(func(m *machine.Machine) { released, requests = m.Release(r.id, ids, until) })
	r.in.handBack(ctx, requests, delay, tried)
	return released
}

// Close releases all of r's leases.
func (r *Reader) Close(ctx context.Context) {
	var ids []string
	r.in.do(func(m *machine.Machine) { r.closed, ids = true, m.Leases(r.id) })
	r.Release(ctx, ids, 0, true)
}
