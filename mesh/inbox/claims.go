package inbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh/inbox/internal/machine"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/mesh/task"
)

// claim is a hold on a request, which this process keeps alive.
type claim struct {
	*task.Claim
	life context.Context
	end  context.CancelFunc
	poke chan struct{}
	// lastTry says that the request is a dead letter if this claim brings no reply.
	lastTry bool
}

// checkSoon has the claim looked at now, since it may have been cancelled.
func (c *claim) checkSoon() { nudge(c.poke) }

func nudge(ch chan struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

func (in *Inbox) claim(id string) *claim {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.claims[id]
}

func (in *Inbox) mayHold(role string) bool { return slices.Contains(in.conn.Store.Roles(), role) }

func (in *Inbox) take(ctx context.Context, job machine.Take) error {
	for _, o := range job.Offers {
		taken, err := in.conn.Tasks.Take(ctx, o)
		if errors.Is(err, message.Conflict) {
			continue
		} else if err != nil {
			return err
		}
		c := &claim{Claim: taken, poke: make(chan struct{}, 1), lastTry: o.Deliveries >= message.MaxTries}
		c.life, c.end = context.WithCancel(in.life)
		in.do(func(m *machine.Machine) {
			job.Took(m, o)
			if in.claims[o.ID] = c; in.life.Err() == nil {
				in.workers.Go(func() { in.keepAlive(o.ID, c) })
			}
		})
	}
	return nil
}

// keepAlive renews a claim until it is over or the host has gone silent.
func (in *Inbox) keepAlive(id string, c *claim) {
	tick := time.NewTicker(task.RenewEvery)
	defer tick.Stop()
	for {
		var err error
		select {
		case <-c.life.Done():
			return
		case <-c.poke:
			err = c.Check(c.life)
		case <-tick.C:
			if time.Since(time.Unix(0, in.touched.Load())) > in.opts.Idle {
				in.handBack(in.life, []string{id}, 0, true)
				return
			}
			err = c.Renew(c.life)
		}
		if c.life.Err() == nil && (errors.Is(err, message.Conflict) || errors.Is(err, message.Denied)) {
			in.Forget(id)
			return
		}
	}
}

func (in *Inbox) handBack(ctx context.Context, ids []string, pause time.Duration, tried bool) {
	for _, id := range ids {
		c := in.claim(id)
		if c == nil {
			continue
		}
		if err := c.HandBack(ctx, pause, tried); err != nil && !errors.Is(err, message.Conflict) {
			in.opts.Log.Warn("a claim is left to lapse", "id", id, "err", err)
		}
		if in.Forget(id); tried && c.lastTry {
			_ = in.call(ctx, (*machine.Machine).Refresh) // a look at the queue tells the asker; if it fails, the next one does
		}
	}
}

// handBackAbandoned frees the requests that were claimed for a read that has ended without them.
func (in *Inbox) handBackAbandoned(ctx context.Context) {
	var ids []string
	in.do(func(m *machine.Machine) { ids = m.Claims.Abandoned() })
	in.handBack(ctx, ids, 0, false)
}

// Holding returns a context that ends when a claimed request is cancelled or is otherwise no longer the agent's.
func (in *Inbox) Holding(id string) context.Context {
	if c := in.claim(id); c != nil {
		return c.life
	}
	over, end := context.WithCancel(in.life)
	end()
	return over
}

// Forget drops a request that is no longer the agent's, which makes room for the next.
func (in *Inbox) Forget(id string) {
	in.do(func(m *machine.Machine) {
		if c := in.claims[id]; c != nil {
			c.end()
		}
		delete(in.claims, id)
		m.Claims.Forget(id)
	})
}
