// Package wake decides when to tell a host that mail waits. A notice holds
// counts and consumes nothing. Start at [Waker.Next].
package wake

import (
	"context"
	"strings"
	"time"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/sidecar/protocol"
	"github.com/meshmail/meshmail/tools/inbox"
)

const (
	// firstRepeat is the wait before an ignored notice is repeated. It doubles up to lastRepeat.
	firstRepeat = 30 * time.Second
	lastRepeat  = time.Hour
	// grace lets a host that is working through its mail read on by itself.
	grace = time.Second
)

// Source is the part of an inbox that a Waker needs.
type Source interface {
	Changed() <-chan struct{}
	Look(context.Context) (inbox.State, error)
}

// Waker paces the notices for one host. It is not safe for concurrent use.
type Waker struct {
	source Source
	// outstanding says that a notice was given, at since, and unread mail has remained ever since.
	outstanding bool
	since       time.Time
	atNotice    inbox.Activity
	last        inbox.Activity
	// ignored counts notices that brought no read; fruitless, those that brought no confirmation.
	ignored, fruitless int
}

// New returns a waker whose first notice, if mail already waits, is due at once.
func New(source Source) *Waker { return &Waker{source: source} }

// Next waits until a notice is due. Its counts are those of that moment, so
// mail that was read in the meantime brings none.
func (w *Waker) Next(ctx context.Context) (protocol.Wake, error) {
	for {
		changed := w.source.Changed()
		state, err := w.source.Look(ctx)
		var due <-chan time.Time
		if wait, wanted := w.wait(state); wanted && wait <= 0 {
			w.give(state.Activity)
			return Notice(state.Waking), nil
		} else if wanted {
			due = time.After(wait)
		} else if err != nil {
			due = time.After(grace)
		}
		select {
		case <-changed:
		case <-due:
		case <-ctx.Done():
			return protocol.Wake{}, ctx.Err()
		}
	}
}

// wait returns how long until the next notice, if one is wanted at all.
func (w *Waker) wait(s inbox.State) (time.Duration, bool) {
	if s.Confirms != w.last.Confirms {
		w.fruitless = 0
	}
	if s.Reads != w.last.Reads {
		w.since, w.ignored = time.Now(), 0
	}
	w.last = s.Activity
	if s.Waking.Total() == 0 && s.Leased == 0 && s.Reads == w.atNotice.Reads {
		w.outstanding, w.ignored = false, 0 // someone else took it
	}
	if s.Waking.Total() == 0 || s.Readers > 0 {
		return 0, false
	}
	var delay time.Duration
	switch {
	case !w.outstanding:
	case s.Reads == w.atNotice.Reads:
		delay = backOff(firstRepeat, w.ignored-1)
	case w.fruitless > 1:
		// The host reads and never confirms: its turns are failing.
		delay = backOff(grace, w.fruitless-1)
	case s.Arrivals == s.ArrivalsAtRead:
		delay = grace
	}
	return delay - time.Since(w.since), true
}

func (w *Waker) give(now inbox.Activity) {
	if w.outstanding && now.Reads != w.atNotice.Reads && now.Releases != w.atNotice.Releases && now.Confirms == w.atNotice.Confirms {
		w.fruitless++
	}
	w.outstanding, w.since, w.atNotice = true, time.Now(), now
	w.ignored++
}

func backOff(first time.Duration, doublings int) time.Duration {
	return min(first<<min(max(doublings, 0), 16), lastRepeat)
}

// Notice returns the notice for counts of unread messages.
func Notice(c inbox.Counts) protocol.Wake {
	var parts []string
	for _, n := range []struct {
		count int
		noun  string
	}{{c.Mail, "message"}, {c.Mentions, "mention"}, {c.Posts, "channel post"}} {
		if n.count > 0 {
			parts = append(parts, framing.Plural(n.count, n.noun))
		}
	}
	text := "meshmail: " + strings.Join(parts, ", ") + " waiting. Call mesh_inbox to read."
	return protocol.Wake{Mail: c.Mail, Mentions: c.Mentions, Posts: c.Posts, Text: text}
}
