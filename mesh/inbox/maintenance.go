package inbox

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/inbox/internal/machine"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
)

// maintenance is the state of the work that no call waits for.
type maintenance struct {
	wanted    chan struct{}
	cardStale atomic.Bool
	// untilTrim is how many more messages may be read before old ones are deleted, and readBytes how much has been.
	untilTrim, readBytes atomic.Int64
}

const (
	// maintenanceRetry is how soon maintenance that failed is tried again.
	maintenanceRetry = 2 * time.Second
)

// Asked tells the inbox that the agent has sent a request, whose deadline it then watches.
func (in *Inbox) Asked() { in.scheduleMaintenance() }

func (in *Inbox) scheduleMaintenance() { nudge(in.maintenance.wanted) }

// maintain runs until the inbox closes. An idle inbox does some work once an hour.
func (in *Inbox) maintain() {
	hourly := time.NewTicker(time.Hour)
	defer hourly.Stop()
	ctx := in.life
	for err := in.trim(ctx); ctx.Err() == nil; {
		if err != nil {
			in.opts.Log.Warn("maintenance failed and will be tried again", "err", err)
			time.AfterFunc(maintenanceRetry, in.scheduleMaintenance)
		}
		select {
		case <-ctx.Done():
		case <-hourly.C:
			in.maintenance.untilTrim.Store(0)
			in.do((*machine.Machine).Maintain)
			err = in.call(ctx, (*machine.Machine).Refresh)
			in.do((*machine.Machine).Maintained)
			in.scheduleMaintenance()
		case <-in.maintenance.wanted:
			if err = in.call(ctx, (*machine.Machine).Verify); err == nil {
				err = errors.Join(in.reloadCard(ctx), in.Save(ctx), in.trim(ctx))
				in.deadlines.expire(ctx, false)
			}
		}
	}
}

func (in *Inbox) reloadCard(ctx context.Context) error {
	if !in.maintenance.cardStale.Swap(false) {
		return nil
	}
	if err := in.conn.Directory.LoadCard(ctx); err != nil {
		in.maintenance.cardStale.Store(true)
		return err
	}
	return in.followCard()
}

// countRead has old read mail deleted once enough has been read.
func (in *Inbox) countRead(letter []*message.Item) {
	work, bytes := &in.maintenance, 0
	for _, it := range letter {
		bytes += len(it.Text)
	}
	if left, read := work.untilTrim.Add(-int64(len(letter))), work.readBytes.Add(int64(bytes)); len(letter) > 0 && (left < 0 || read > mail.TrimAfterBytes) {
		in.scheduleMaintenance()
	}
}

func (in *Inbox) trim(ctx context.Context) error {
	work := &in.maintenance
	if work.untilTrim.Load() > 0 && work.readBytes.Load() <= mail.TrimAfterBytes {
		return nil
	}
	var read feed.Spans
	var sure bool
	if in.do(func(m *machine.Machine) { read, sure = m.ReadMail() }); !sure {
		return nil
	}
	work.untilTrim.Store(0)
	work.readBytes.Store(0)
	room, err := in.conn.Mail.Trim(ctx, read)
	// What was read meanwhile counts towards the next time.
	if work.untilTrim.Add(int64(room)) < 0 && err == nil {
		in.scheduleMaintenance()
	}
	return err
}
