package inbox

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/task"
)

// deadlines watches the agent's open requests, and ends those that expire. One goroutine uses it at a time.
type deadlines struct {
	conn *mesh.Conn
	log  *slog.Logger
	// settled returns the places in the agent's log that need no more watching, and settle adds to them.
	// They are stored with the read position.
	settled func() feed.Spans
	settle  func(after, upTo uint64)
	// again has expire called once more, in the background.
	again func()

	// open holds the unsettled deadlines up to cursor, in the log's order.
	cursor uint64
	open   []task.Deadline
	// ended is what has ended but may be too short a span to store.
	ended feed.Spans
	// pruned is how many deadlines were open after the last prune.
	pruned int
	timer  *time.Timer
}

// The bounds on one call of expire. What they leave over is done by the next.
const (
	mostExpired = 16
	mostChecked = 16 << 10
	// leftoverPause lets a first answer, or a one-shot command's end, come before the next call.
	leftoverPause = 100 * time.Millisecond
)

// sampleEvery is how many deadlines prune judges by one of them.
const sampleEvery = 32

// pass is what is left of the bounds on one call of expire.
type pass struct{ expiries, checks int }

func (p *pass) spent() bool { return p.expiries <= 0 || p.checks <= 0 }

// expire ends the agent's requests that are past their deadline, and sets a timer
// for the next. With opening, the inbox's first answer waits for it.
func (t *deadlines) expire(ctx context.Context, opening bool) {
	p := &pass{mostExpired, mostChecked}
	if !opening {
		p.expiries *= 4
	}
	settled := t.settled()
	if settled.Skip(0) < t.ended.Skip(0) { // the log has gone backwards, and its places mean something else now
		t.cursor, t.open, t.ended = 0, nil, nil
	}
	for _, sp := range settled {
		t.ended.Add(sp.After, sp.UpTo)
	}
	err := t.endOverdue(ctx, t.open, p)
	for more := true; more && err == nil && !p.spent(); {
		var page []task.Deadline
		if page, t.cursor, more, err = t.conn.Tasks.Deadlines(ctx, settled, t.cursor); err == nil {
			t.open = append(t.open, page...)
			err = t.endOverdue(ctx, page, p)
		}
	}
	if t.dropEnded(); err == nil && !p.spent() && len(t.open) >= 2*t.pruned+sampleEvery {
		err = t.prune(ctx, p)
	}
	t.store()

	next, now := time.Hour, t.conn.Now()
	for _, d := range t.open {
		if wait := d.At.Sub(now); wait > 0 {
			next = min(next, wait)
		} else {
			next = min(next, maintenanceRetry)
		}
	}
	switch {
	case err != nil && ctx.Err() == nil:
		t.log.Warn("deadlines could not be checked", "err", err)
		next = maintenanceRetry
	case p.spent():
		next = leftoverPause
	}
	if t.timer != nil {
		t.timer.Stop()
	}
	t.timer = time.AfterFunc(next, t.again)
}

func (t *deadlines) dropEnded() {
	t.open = slices.DeleteFunc(t.open, func(d task.Deadline) bool { return t.ended.Has(d.Seq) })
	t.pruned = min(t.pruned, len(t.open))
}

// endOverdue checks those of some that have passed.
func (t *deadlines) endOverdue(ctx context.Context, some []task.Deadline, p *pass) error {
	var overdue []task.Deadline
	now := t.conn.Now()
	for _, d := range some {
		if !d.At.After(now) {
			overdue = append(overdue, d)
		}
	}
	return t.check(ctx, overdue, p)
}

// check notes the requests that have ended, and ends those that have expired, until the pass is spent.
func (t *deadlines) check(ctx context.Context, all []task.Deadline, p *pass) error {
	for some := range slices.Chunk(all, 64) {
		if p.spent() {
			break
		}
		states, err := t.conn.Tasks.States(ctx, some)
		if err != nil {
			return err
		}
		p.checks -= len(some)
		for i, d := range some {
			over := states[i] == ""
			if states[i] == mail.Expired && p.expiries > 0 {
				p.expiries--
				if over, err = t.conn.Tasks.Expire(ctx, d); err != nil {
					return err
				}
			}
			if over {
				t.ended.Add(d.After, d.Seq)
			}
		}
	}
	return nil
}

// prune finds requests that ended before their deadline, so that later commands need not read them.
// It checks a group only if its last has ended: a long queue that is still open then costs little.
func (t *deadlines) prune(ctx context.Context, p *pass) error {
	groups := slices.Collect(slices.Chunk(t.open, sampleEvery))
	samples := make([]task.Deadline, len(groups))
	for i, group := range groups {
		samples[i] = group[len(group)-1]
	}
	states, err := t.conn.Tasks.States(ctx, samples)
	if err != nil {
		return err
	}
	var likely []task.Deadline
	for i, group := range groups {
		if states[i] == "" {
			likely = append(likely, group...)
		}
	}
	err = t.check(ctx, likely, p)
	if t.dropEnded(); !p.spent() {
		t.pruned = len(t.open)
	}
	return err
}

// store settles all that comes before the first open deadline, and the long spans behind it.
func (t *deadlines) store() {
	t.dropEnded()
	floor := t.cursor
	if len(t.open) > 0 {
		floor = t.open[0].Seq - 1
	}
	t.ended.Add(0, floor)
	for _, sp := range t.ended {
		if sp.After == 0 || sp.UpTo-sp.After >= task.LongSpan {
			t.settle(sp.After, sp.UpTo)
		}
	}
}
