package inbox

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/message"
)

// queue is the last look at one role's requests.
type queue struct {
	mesh.Queue
	// track holds only marks: how far into a long request the agent has read.
	track   *mesh.Track
	stale   bool
	recheck *time.Timer
}

// request is a claim that this process keeps alive.
type request struct {
	claim *mesh.Claim
	life  context.Context
	end   context.CancelFunc
	poke  chan struct{}
	seen  bool // guarded by Inbox.mu
}

// check has the claim looked at now, since it may have been cancelled.
func (r *request) check() {
	select {
	case r.poke <- struct{}{}:
	default:
	}
}

// survey looks again at each queue that may have changed, unless the agent
// can take no more. It needs the turn.
func (in *Inbox) survey(ctx context.Context) error {
	for role, q := range in.queues {
		var due bool
		in.locked(func() {
			if due = q.stale && len(in.requests.entries) < in.opts.Claims; due {
				q.stale = false
			}
		})
		if !due {
			continue
		}
		view, err := in.conn.Survey(ctx, role, func(r mesh.Record) (skip bool) {
			in.locked(func() {
				if skip = in.entries[r.ID] != nil; errors.Is(r.Fault, mesh.ErrNewer) {
					in.newer[r.ID] = true
				}
			})
			return skip || len(in.opts.From) > 0 && !slices.Contains(in.opts.From, r.From)
		})
		in.locked(func() {
			if len(view.Offers) > 0 && (len(q.Offers) == 0 || view.Waiting > q.Waiting) && !view.Offers[0].Redelivered {
				in.activity.Arrivals++
			}
			q.Queue, q.stale = view, q.stale || err != nil
			maps.DeleteFunc(q.track.Shown, func(seq uint64, _ mesh.Mark) bool { return seq < view.First })
			if q.recheck != nil {
				q.recheck.Stop()
			}
			if !view.Recheck.IsZero() {
				q.recheck = time.AfterFunc(time.Until(view.Recheck), func() { watcher{in}.Queue(role) })
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// offers returns the oldest requests, as many as the agent may still claim. It needs mu.
func (in *Inbox) offers() []mesh.Offer {
	var offers []mesh.Offer
	free := in.opts.Claims - len(in.requests.entries)
	for _, q := range in.queues {
		offers, free = append(offers, q.Offers...), free-q.Mine
	}
	slices.SortStableFunc(offers, func(a, b mesh.Offer) int { return a.Time.Compare(b.Time) })
	return offers[:max(0, min(free, len(offers)))]
}

// claim tries to take offers into the buffer. It needs the turn.
func (in *Inbox) claim(ctx context.Context, offers []mesh.Offer) error {
	for _, o := range offers {
		claim, err := in.conn.Take(ctx, o)
		in.locked(func() {
			q := in.queues[o.Role]
			q.Offers, q.stale = nil, true
			if err != nil {
				return
			}
			e := in.admit(in.requests, q.track, o.Record)
			e.request = &request{claim: claim, poke: make(chan struct{}, 1)}
			e.request.life, e.request.end = context.WithCancel(in.life)
			in.workers.Go(func() { in.keepAlive(e) })
		})
		if err != nil && !errors.Is(err, message.Conflict) {
			return err
		}
	}
	return nil
}

// keepAlive renews a claim until it is over or the host has gone silent.
func (in *Inbox) keepAlive(e *entry) {
	req := e.request
	tick := time.NewTicker(mesh.RenewEvery)
	defer tick.Stop()
	for {
		var err error
		select {
		case <-req.life.Done():
			return
		case <-req.poke:
			err = req.claim.Check(req.life)
		case <-tick.C:
			if time.Since(time.Unix(0, in.touched.Load())) > in.opts.Idle {
				in.handBack(in.life, []*entry{e}, 0, true)
				return
			}
			err = req.claim.Renew(req.life)
		}
		if errors.Is(err, message.Conflict) || errors.Is(err, message.Denied) {
			in.Forget(e.ID)
			return
		}
	}
}

// handBack frees the claims among entries.
func (in *Inbox) handBack(ctx context.Context, entries []*entry, pause time.Duration, tried bool) {
	for _, e := range entries {
		if e.request == nil {
			continue
		}
		if err := e.request.claim.HandBack(ctx, pause, tried); err != nil && !errors.Is(err, message.Conflict) {
			in.opts.Log.Warn("a claim is left to lapse", "id", e.ID, "err", err)
		}
		in.Forget(e.ID)
	}
}

// Holding returns a context that ends when a claimed request is cancelled or is otherwise no longer the agent's.
func (in *Inbox) Holding(id string) context.Context {
	in.mu.Lock()
	defer in.mu.Unlock()
	if e := in.entries[id]; e != nil && e.request != nil {
		return e.request.life
	}
	over, end := context.WithCancel(in.life)
	end()
	return over
}

// Forget drops a request that is no longer the agent's, which makes room for the next.
func (in *Inbox) Forget(id string) {
	in.locked(func() {
		in.evict(func(e *entry) bool { return e.request != nil && e.ID == id })
		for _, q := range in.queues {
			q.stale = true
		}
		in.signal()
	})
}

// roleTrack needs mu.
func (in *Inbox) roleTrack(role string) *mesh.Track { return in.position.Track("@" + role) }
