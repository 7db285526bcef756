package inbox

import (
	"context"
	"time"

	"github.com/meshmail/meshmail/mesh/feed"

	"github.com/meshmail/meshmail/mesh/inbox/internal/machine"
)

// do gives the machine input, and then passes on what that changed.
func (in *Inbox) do(input func(*machine.Machine)) {
	in.mu.Lock()
	defer in.mu.Unlock()
	input(in.machine)
	in.announce()
}

// announce needs mu.
func (in *Inbox) announce() {
	if in.machine.TakeChanged() {
		signal(&in.changed)
	}
	at := in.machine.Alarm()
	if at.Equal(in.alarmAt) {
		return
	}
	if in.alarm != nil {
		in.alarm.Stop()
	}
	if in.alarmAt = at; !at.IsZero() {
		in.alarm = time.AfterFunc(time.Until(at), func() {
			in.do(func(m *machine.Machine) {
				in.alarmAt = time.Time{}
				m.Tick(time.Now())
			})
		})
	}
}

func signal(ch *chan struct{}) {
	close(*ch)
	*ch = make(chan struct{})
}

// method is one of the machine's calls.
type method func(*machine.Machine, *machine.Call, time.Time) machine.Step

// call runs a call to its end.
func (in *Inbox) call(ctx context.Context, next method) error {
	step, _ := in.finish(ctx, new(machine.Call), next)
	return step.Err
}

// finish renews a call and steps it until it is done. It also returns the channel for the first change after that.
func (in *Inbox) finish(ctx context.Context, call *machine.Call, next method) (step machine.Step, changed <-chan struct{}) {
	for first := true; ; first = false {
		var progressed <-chan struct{}
		var own machine.Job
		in.do(func(m *machine.Machine) {
			now := time.Now()
			if first {
				m.Renew(call, now)
			}
			if err := in.jobs.Err(); err != nil {
				step = machine.Step{Done: true, Err: err}
				return
			}
			step = next(m, call, now)
			// A caller that can only wait for its one job does it itself, which spares a goroutine on the path of every read.
			if len(step.Jobs) == 1 && !step.Done && step.Jobs[0].Essential() {
				own, step.Jobs = step.Jobs[0], nil
			}
			for _, job := range step.Jobs {
				in.running.Go(func() { in.run(in.jobs, job) })
			}
			in.announce()
			changed, progressed = in.changed, in.progressed
		})
		if step.Done {
			return step, changed
		}
		if own != nil {
			in.run(ctx, own)
		}
		var giveUp <-chan time.Time
		if !step.Until.IsZero() {
			giveUp = time.After(time.Until(step.Until))
		}
		if ctx.Err() != nil {
			return machine.Step{Done: true, Err: ctx.Err()}, changed
		}
		select {
		case <-progressed:
		case <-changed:
		case <-giveUp:
		case <-ctx.Done():
		}
	}
}

func (in *Inbox) run(ctx context.Context, job machine.Job) {
	result, err := in.perform(ctx, job)
	if err != nil && ctx.Err() != nil {
		result, err = func(m *machine.Machine) { m.Cancelled(job) }, nil
	} else if err != nil {
		in.opts.Log.Debug("a job of the inbox failed", "err", err)
	}
	reconnects := in.conn.Store.Signals.Reconnects()
	in.do(func(m *machine.Machine) {
		// A job rides out a reconnect, so its result may be from a broker that has restarted. The machine hears of that first.
		if reconnects > in.reconnects {
			in.reconnects = reconnects
			m.Hear(feed.News{What: feed.NewsMissed})
		}
		if err != nil {
			m.Failed(job, err, time.Now())
		} else {
			result(m)
		}
		signal(&in.progressed)
	})
	if _, took := job.(machine.Take); took {
		in.handBackAbandoned(in.jobs)
	}
}
