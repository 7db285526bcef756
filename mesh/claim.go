package mesh

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// Claim is the agent's hold on a request. It lapses unless renewed every RenewEvery.
// Its methods fail with message.Conflict once the request has ended or passed to another.
type Claim struct {
	c *Conn
	r request

	mu       sync.Mutex
	word     word
	revision uint64
}

// Take claims an offer. It fails with message.Conflict if another holder came first.
func (c *Conn) Take(ctx context.Context, o Offer) (*Claim, error) {
	cl := &Claim{c: c, r: request{o.Role, o.From, o.Seq}, revision: o.standing.revision}
	cl.word = word{Says: held, Tries: o.standing.Tries + 1, Since: c.Now().UnixMilli()}
	if err := cl.say(ctx, func(*word) {}); err != nil {
		return nil, err
	}
	c.nudge(o.Role)
	if o.From != c.Agent() && !slices.Contains(o.standing.holders, c.Agent()) {
		c.keepCopy(Requests(o.Role).store, logCopy{
			Time: c.Now().UnixNano(), Seq: o.Seq, Kind: message.Anycast, To: o.Role, Envelope: wire.Envelope{From: o.From, Text: o.Text, Attachments: o.Attachments},
		})
		c.writeNotes() // a late reply needs the copy, even after a crash
	}
	return cl, nil
}

// say stores the claim's next word, unless another holder has spoken since its last.
func (cl *Claim) say(ctx context.Context, change func(*word)) error {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.word.Says != held {
		return message.Conflict.Errorf("request %s was handed back", cl.r.id())
	}
	change(&cl.word)
	c, r, token := cl.c, cl.r, wire.Token(cl.r.seq)
	for {
		ack, putErr := c.put(ctx, wire.Claim(r.role, token, c.Agent()), cl.word,
			jetstream.WithExpectLastSequenceForSubject(cl.revision, wire.Claim(r.role, token, "*")))
		if putErr != nil && !errors.Is(putErr, message.Conflict) {
			return putErr
		}
		if putErr == nil {
			cl.revision = ack.Sequence
		}
		// Reading back finds a withdrawal, and a write of ours whose acknowledgement was lost.
		s, err := cl.standing(ctx)
		if err != nil {
			return err
		}
		cl.revision = s.revision
		if s.word == cl.word {
			return nil
		}
	}
}

// standing fails unless the request is open and this claim is its newest. It needs mu.
func (cl *Claim) standing(ctx context.Context) (s standing, err error) {
	for range Lagging(time.Second) {
		if s, err = cl.c.standing(ctx, cl.r); err != nil || s.revision >= cl.revision {
			break
		}
	}
	switch {
	case err != nil:
	case s.end != "":
		err = s.over(cl.r)
	case s.by != cl.c.Agent() || s.Since != cl.word.Since:
		err = message.Conflict.Errorf("request %s has passed to another holder", cl.r.id())
	}
	return s, err
}

// Check finds out whether the claim still stands, and writes nothing.
func (cl *Claim) Check(ctx context.Context) error {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	_, err := cl.standing(ctx)
	return err
}

// Renew keeps the claim alive.
func (cl *Claim) Renew(ctx context.Context) error { return cl.say(ctx, func(*word) {}) }

// Confirm records that the agent's host has seen the request.
func (cl *Claim) Confirm(ctx context.Context) error {
	return cl.say(ctx, func(w *word) { w.Seen = true })
}

// HandBack frees the request at once for other holders, and for this one after
// pause. Unless tried, it does not count towards the request's tries.
func (cl *Claim) HandBack(ctx context.Context, pause time.Duration, tried bool) error {
	defer cl.c.nudge(cl.r.role)
	return cl.say(ctx, func(w *word) {
		w.Says, w.Pause = handed, pause
		if !tried {
			w.Tries--
		}
	})
}
