package inbox

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh"
)

// deadlines watches the agent's open requests, and ends those that expire. One goroutine uses it at a time.
type deadlines struct {
	conn *mesh.Conn
	log  *slog.Logger
	// settled returns the places in the agent's log that need no more watching, and settle adds to them.
	// They are stored with the read position.
	settled func() mesh.Spans
	settle  func(after, upTo uint64)
	// again has expire called once more, in the background.
	again func()

	cursor uint64
	open   []mesh.Deadline
	timer  *time.Timer
}

// expire ends the agent's requests that are past their deadline, and sets a timer
// for the next. With opening, the inbox's first answer waits for it.
func (t *deadlines) expire(ctx context.Context, _ bool) {
	t.cursor = max(t.cursor, t.settled().Skip(0))
	fresh, err := t.conn.Deadlines(ctx, t.cursor)
	if len(fresh) > 0 {
		t.open, t.cursor = append(t.open, fresh...), fresh[len(fresh)-1].Seq
	}
	next := time.Hour
	t.open = slices.DeleteFunc(t.open, func(d mesh.Deadline) (over bool) {
		wait := d.At.Sub(t.conn.Now())
		if wait <= 0 && err == nil {
			over, err = t.conn.Expire(ctx, d)
			wait = choreRetry
		}
		if !over {
			next = min(next, wait)
		}
		return over
	})
	if err != nil && ctx.Err() == nil {
		t.log.Warn("deadlines could not be checked", "err", err)
		next = choreRetry
	}
	floor := t.cursor
	if len(t.open) > 0 {
		floor = t.open[0].Seq - 1
	}
	t.settle(0, floor)
	if t.timer != nil {
		t.timer.Stop()
	}
	t.timer = time.AfterFunc(next, t.again)
}
