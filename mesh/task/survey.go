package task

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
)

// Offer is a request that the agent could claim.
type Offer struct {
	feed.Record
	status Status
}

// Queue is one holder's view of a role's requests.
type Queue struct {
	// Offers is the oldest of the Waiting requests.
	Offers  []Offer
	Waiting int
	// First is the sequence below which every request has ended.
	First uint64
	// Mine counts requests that an earlier process under this name saw and still holds.
	Mine int
	// Recheck, unless zero, is when a claim may lapse or a pause end. It is now if work was left over.
	Recheck time.Time
}

// The bounds on one survey. Each request that it clears away costs up to three syncs.
const (
	mostCleared = 16
	mostPassed  = 16 << 10
)

// survey is one look at a role's queue.
type survey struct {
	c *Client
	Queue
	cleared int
	// stuck holds the askers whose request could not be ended, as when their mailbox is full.
	stuck map[string]bool
}

// Survey looks at the head of a role's queue, passing over the requests for which skip is true.
// It also clears away some of those that have ended, expired or used up their tries.
func (c *Client) Survey(ctx context.Context, role string, skip func(feed.Record) bool) (Queue, error) {
	info, err := c.store.Info(ctx, wire.RoleStream(role)) // which also sets the clock that claims lapse by
	v := survey{c: c, Queue: Queue{First: info.State.FirstSeq}, stuck: map[string]bool{}}
	if err != nil || info.State.Msgs == 0 {
		return v.Queue, err
	}
	w := queueWalk{c: c, role: role}
	for more := true; more && len(v.Offers) == 0; more = w.pending > 0 {
		if w.passed >= mostPassed {
			v.recheck(c.store.Now())
			break
		}
		err := w.next(ctx, func(o Offer) bool {
			if skip(o.Record) && o.status.End == "" {
				return o.Fault == nil && o.status.State(c.store.Now(), o.Expires) == mail.Expired
			}
			return v.consider(ctx, Ref{role, o.From, o.Seq}, o)
		})
		if err != nil {
			return v.Queue, err
		}
	}
	w.remember(ctx)
	v.Waiting = len(v.Offers) + w.pending
	return v.Queue, nil
}

func (v *survey) recheck(at time.Time) {
	if at = time.Now().Add(at.Sub(v.c.store.Now())); v.Recheck.IsZero() || at.Before(v.Recheck) {
		v.Recheck = at
	}
}

// consider adds one request to the view, or ends it. It reports whether the request is over and may still be queued.
func (v *survey) consider(ctx context.Context, r Ref, o Offer) (over bool) {
	s, now, me := o.status, v.c.store.Now(), v.c.store.Agent()
	switch {
	case errors.Is(o.Fault, feed.ErrNewer):
	case s.claimed(now) && (s.by != me || s.Seen):
		v.recheck(s.At.Add(claimLife))
		if s.by == me {
			v.Mine++
		}
	case o.Fault != nil || s.End != "" || now.After(o.Expires):
		return !v.clear(ctx, r, o)
	case s.Tries >= message.MaxTries:
		v.clear(ctx, r, o)
	case slices.Contains(s.decliners, me):
	case s.by == me && now.Before(s.At.Add(s.Pause)):
		v.recheck(s.At.Add(s.Pause))
	default:
		o.Deliveries, o.Redelivered = s.Tries+1, s.revision != 0
		v.Offers = append(v.Offers, o)
	}
	return false
}

// clear ends a request if need be and removes it, within the survey's bounds, and reports whether it did.
func (v *survey) clear(ctx context.Context, r Ref, o Offer) bool {
	if v.cleared == mostCleared {
		v.recheck(v.c.store.Now())
		return false
	}
	if v.stuck[r.Asker] {
		return false
	}
	// One asker's full mailbox must not hold up the requests behind it.
	if err := v.c.clearAway(ctx, r, o); err != nil && !errors.Is(err, message.Conflict) {
		v.c.store.Log.Warn("a request could not be ended", "id", o.ID, "err", err)
		v.stuck[r.Asker] = true
		v.recheck(v.c.store.Now().Add(claimLife))
		return false
	}
	v.cleared++
	return true
}

func (c *Client) clearAway(ctx context.Context, r Ref, o Offer) (err error) {
	ended := o.Fault != nil || o.status.End != ""
	if !ended {
		if ended, err = c.mayHaveEnded(ctx, r.Asker, o.Time); err != nil {
			return err
		}
	}
	switch {
	case ended:
		return c.store.Remove(ctx, wire.RoleStream(r.Role), r.Seq)
	case o.status.Tries >= message.MaxTries:
		err = c.makeDeadLetter(ctx, r, o)
	default:
		_, err = c.finish(ctx, r, o.status, expiryNotice(r), rand.Text())
	}
	if errors.Is(err, message.NotFound) { // its asker was forgotten
		return c.store.Remove(ctx, wire.RoleStream(r.Role), r.Seq)
	}
	return err
}
