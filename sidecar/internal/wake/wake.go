// Package wake decides when to tell a host that mail waits. A notice holds counts
// and clears nothing. Report each step of a turn to [Host.Event], and between turns
// call [Host.Wait] for the next notice. pace.go has the back-off and the loop guard.
package wake

import (
	"context"
	"strings"
	"time"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/inbox"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// Source is the part of an inbox that waking needs.
type Source interface {
	Changed() <-chan struct{}
	RecentState(context.Context) (inbox.State, error)
	State(context.Context) (inbox.State, error)
}

// Waker gives one listener its notices.
type Waker struct {
	host  *Host
	pacer *pacer
	// idleOnly holds notices back during a turn, when hooks give them instead.
	idleOnly bool
}

// Subscribe returns a waker whose first notice, if mail already waits, is due at once. It must be closed.
func (h *Host) Subscribe() *Waker { return h.listen(&Waker{host: h, pacer: new(pacer)}) }

func (h *Host) listen(w *Waker) *Waker {
	h.change(func() { h.listeners++ })
	return w
}

// Close says that the listener has gone.
func (w *Waker) Close() { w.host.change(func() { w.host.listeners-- }) }

// Next waits until a notice is due. Its counts are those of that moment, so
// mail that was read in the meantime brings none.
func (w *Waker) Next(ctx context.Context) (protocol.Wake, error) {
	h := w.host
	for {
		changed := h.source.Changed()
		state, err := h.source.RecentState(ctx)
		if ctx.Err() != nil {
			return protocol.Wake{}, ctx.Err()
		}
		h.mu.Lock()
		turned := h.changed
		wait, wanted := h.wait(w.pacer, state)
		wanted = wanted && (!w.idleOnly || !h.inherited.isAll(state))
		if w.idleOnly && h.midTurn() {
			wait = max(wait, silence-time.Since(h.heard))
		}
		if wanted && wait <= 0 {
			defer h.mu.Unlock()
			return h.give(w.pacer, state), nil
		}
		h.mu.Unlock()

		var due <-chan time.Time
		if wanted {
			due = time.After(wait)
		} else if err != nil {
			due = time.After(grace)
		}
		select {
		case <-changed:
		case <-turned:
		case <-due:
		case <-ctx.Done():
		}
	}
}

// Mark starts every notice, so that a hook can tell one from a person's prompt.
const Mark = "meshmail: "

// Describe puts counts of unread messages into words. It is empty if there are none.
func Describe(c inbox.Counts) string {
	var parts []string
	for _, n := range []struct {
		count int
		noun  string
	}{{c.Mail, "message"}, {c.Mentions, "mention"}, {c.Posts + c.Replay, "channel post"}} {
		if n.count > 0 {
			parts = append(parts, framing.Plural(n.count, n.noun))
		}
	}
	return strings.Join(parts, ", ")
}
