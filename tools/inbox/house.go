package inbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh"
)

// choreRetry is how soon a chore that failed is tried again.
const choreRetry = 2 * time.Second

// Asked tells the inbox that the agent has sent a request, whose deadline it then watches.
func (in *Inbox) Asked() { in.kick() }

func (in *Inbox) kick() {
	select {
	case in.chores <- struct{}{}:
	default:
	}
}

// keepHouse does what no call waits for. An idle inbox runs it once an hour.
func (in *Inbox) keepHouse() {
	hourly := time.NewTicker(time.Hour)
	defer hourly.Stop()
	ctx := in.life
	for err := in.trim(ctx); ctx.Err() == nil; {
		if err != nil {
			in.opts.Log.Warn("housekeeping failed and will be tried again", "err", err)
			time.AfterFunc(choreRetry, in.kick)
		}
		select {
		case <-ctx.Done():
		case <-hourly.C:
			in.locked(func() { in.untilTrim = -1 })
			err = in.withTurn(ctx, func() error { return in.settle(ctx) })
			in.kick()
		case <-in.chores:
			in.deadlines.expire(ctx, false)
			err = errors.Join(in.withTurn(ctx, func() error {
				return errors.Join(in.reloadCard(ctx), in.followCard(ctx))
			}), in.Save(ctx), in.trim(ctx))
		}
	}
}

// reloadCard needs the turn.
func (in *Inbox) reloadCard(ctx context.Context) (err error) {
	var stale bool
	if in.locked(func() { stale, in.cardStale = in.cardStale, false }); stale {
		err = in.conn.LoadCard(ctx)
		in.locked(func() { in.cardStale = in.cardStale || err != nil; in.arrived(true) })
	}
	return err
}

// trim lets go of old read mail, if enough was read since the last time.
func (in *Inbox) trim(ctx context.Context) error {
	var read mesh.Spans
	in.locked(func() {
		if in.untilTrim <= 0 {
			read = slices.Clone(in.mail.track.Done)
		}
	})
	if read == nil {
		return nil
	}
	room, err := in.conn.Trim(ctx, read)
	in.locked(func() { in.untilTrim = room })
	return err
}

// settle moves silent channels up to the stream's end, so that other channels'
// posts ageing out is not taken for a gap. It needs the turn.
func (in *Inbox) settle(ctx context.Context) error {
	extent, err := in.conn.Extent(ctx, mesh.Posts("*", "*"))
	var silent []*lane
	in.locked(func() {
		for name, ch := range in.channels {
			in.reportGap(name, ch, extent)
			for _, l := range []*lane{ch.replay, ch.live} {
				if l.waiting == 0 {
					silent = append(silent, l)
				}
			}
			ch.live.newest = max(ch.live.newest, extent.Last)
		}
		in.edits++
	})
	for _, l := range silent {
		if err == nil {
			_, err = in.fetch(ctx, l, 1024, 1<<20)
		}
	}
	return err
}
