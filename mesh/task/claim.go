package task

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// Claim is the agent's hold on a request. It lapses unless renewed every RenewEvery.
// Its methods fail with message.Conflict once the request has ended or passed to another.
type Claim struct {
	c *Client
	r Ref

	mu       sync.Mutex
	record   ClaimRecord
	revision uint64
}

// Take claims an offer. It fails with message.Conflict if another holder came first.
func (c *Client) Take(ctx context.Context, o Offer) (*Claim, error) {
	cl := &Claim{c: c, r: Ref{o.Role, o.From, o.Seq}, revision: o.status.revision}
	cl.record = ClaimRecord{Outcome: Held, Tries: o.status.Tries + 1, Since: c.store.Now().UnixMilli()}
	if err := cl.write(ctx, func(*ClaimRecord) {}); err != nil {
		return nil, err
	}
	c.nudge(o.Role)
	if o.From != c.store.Agent() && !slices.Contains(o.status.holders, c.store.Agent()) {
		c.feeds.KeepCopy(feed.Requests(o.Role).Store, feed.Copy{
			Time: c.store.Now().UnixNano(), Seq: o.Seq, Kind: message.Anycast, To: o.Role, Envelope: wire.Envelope{From: o.From, Text: o.Text, Attachments: o.Attachments},
		})
		c.store.Async.Send() // a late reply needs the copy, even after a crash
	}
	return cl, nil
}

// write stores the claim's next record, unless another holder has written one since its last.
func (cl *Claim) write(ctx context.Context, change func(*ClaimRecord)) error {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.record.Outcome != Held {
		return message.Conflict.Errorf("request %s was handed back", cl.r.id())
	}
	change(&cl.record)
	c, r, token := cl.c, cl.r, wire.Token(cl.r.Seq)
	for {
		ack, putErr := c.store.Put(ctx, wire.Claim(r.Role, token, c.store.Agent()), cl.record,
			store.IfRevisionOf(wire.Claim(r.Role, token, "*"), cl.revision))
		if putErr != nil && !errors.Is(putErr, message.Conflict) {
			return putErr
		}
		if putErr == nil {
			cl.revision = ack.Sequence
		}
		// Reading back finds a withdrawal, and a write of ours whose acknowledgement was lost.
		s, err := cl.status(ctx)
		if err != nil {
			return err
		}
		cl.revision = s.revision
		if s.ClaimRecord == cl.record {
			return nil
		}
	}
}

// status fails unless the request is open and this claim is its newest. It needs mu.
func (cl *Claim) status(ctx context.Context) (s Status, err error) {
	for range store.Tries(2 * time.Second) {
		if s, err = cl.c.status(ctx, cl.r); err != nil || s.revision >= cl.revision {
			break
		}
	}
	switch {
	case err != nil:
	case s.End != "":
		err = s.over(cl.r)
	case s.by != cl.c.store.Agent() || s.Since != cl.record.Since:
		err = message.Conflict.Errorf("request %s has passed to another holder", cl.r.id())
	}
	return s, err
}

// Check finds out whether the claim still stands, and writes nothing.
func (cl *Claim) Check(ctx context.Context) error {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	_, err := cl.status(ctx)
	return err
}

// Renew keeps the claim alive.
func (cl *Claim) Renew(ctx context.Context) error { return cl.write(ctx, func(*ClaimRecord) {}) }

// Confirm records that the agent's host has seen the request.
func (cl *Claim) Confirm(ctx context.Context) error {
	return cl.write(ctx, func(w *ClaimRecord) { w.Seen = true })
}

// HandBack frees the request at once for other holders, and for this one after
// pause. Unless tried, it does not count towards the request's tries.
func (cl *Claim) HandBack(ctx context.Context, pause time.Duration, tried bool) error {
	defer cl.c.nudge(cl.r.Role)
	return cl.write(ctx, func(w *ClaimRecord) {
		w.Outcome, w.Pause = handed, pause
		if !tried {
			w.Tries--
		}
	})
}
