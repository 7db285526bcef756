package wake

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/inbox"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// The statuses that a host's events set.
const (
	working = "working"
	waiting = "waiting"
	idle    = "idle"
)

// silence is when a turn that reports nothing is taken to be over: no hook tells of an interrupt.
const silence = time.Minute

// Route returns the Host that serves a conversation, which need not be the one that was asked.
type Route func(context.Context, protocol.Event) *Host

// Host follows the turns of an agent's host. It is safe for concurrent use.
type Host struct {
	source Source
	route  Route

	mu      sync.Mutex
	changed chan struct{}
	status  string
	// said is the status that the agent gave itself. It stands until the next turn begins.
	said      string
	heard     time.Time
	listeners int
	guard     guard
	// hooks paces Event and Wait together; nudged says that its last notice came within a turn.
	hooks   pacer
	nudged  bool
	veto    func() bool
	dismiss func() // ends the Wait in progress

	greeting string
	// inherited is nil once the conversation has been told of mail, or has had a prompt.
	inherited *inheritance
	// read is what this turn has read, and lost what failed turns have.
	read, lost []string
	failures   int
	failed     time.Time
	// keep was last given a reminder of kept messages.
	keep func(Reminder)
	kept int
}

// NewHost returns the host of an inbox. route may be nil.
func NewHost(source Source, route Route) *Host {
	return &Host{source: source, route: route, changed: make(chan struct{}), dismiss: func() {}, veto: func() bool { return false }}
}

// For returns the Host that serves a conversation.
func (h *Host) For(ctx context.Context, e protocol.Event) *Host {
	if h.route == nil {
		return h
	}
	return h.route(ctx, e)
}

func (h *Host) change(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
	close(h.changed)
	h.changed = make(chan struct{})
}

// Pulse returns what the host adds to the agent's presence.
func (h *Host) Pulse() directory.Pulse {
	h.mu.Lock()
	defer h.mu.Unlock()
	status := h.status
	if h.said != "" && status != "" && status != waiting {
		status = h.said
	}
	return directory.Pulse{Status: status, Wakes: h.listeners > 0 || h.midTurn() && time.Since(h.heard) < silence, Slowed: h.guard.engaged()}
}

// Say sets a status that outranks what the host's events give, except a wait for the person.
func (h *Host) Say(status string) { h.change(func() { h.said = status }) }

// Greet sets words for the next notice to start with.
func (h *Host) Greet(text string) { h.change(func() { h.greeting = text }) }

// Event takes in what the host reports, and returns words for the model if it can be told now.
func (h *Host) Event(ctx context.Context, e protocol.Event) (text string) {
	if e.Event == protocol.Vacate || e.Event == protocol.Hide || e.Event == protocol.Disown {
		return ""
	}
	readState := h.source.RecentState
	if e.Event == protocol.Stopping {
		readState = h.source.State // mail may have landed just now
	}
	state, _ := readState(ctx) // with the broker away, what is known will do
	h.change(func() {
		h.follow(e)
		h.keepReminder()
		switch e.Event {
		case protocol.Started:
			text, h.greeting = h.greeting, ""
		case protocol.Prompted, protocol.UsedTool:
			text = h.nudge(e, state)
			h.inherited = nil
		case protocol.Stopping:
			if wait, wanted := h.wait(&h.hooks, state); wanted && wait <= grace {
				text, h.status = h.give(&h.hooks, state).Text, working
			}
		}
	})
	return text
}

// follow needs mu, as do the methods after it.
func (h *Host) follow(e protocol.Event) {
	cutShort := e.Event == protocol.Prompted && !e.Own && h.midTurn()
	if e.Event == protocol.Failed || cutShort {
		h.lost, h.read = append(h.lost, h.read...), nil
	}
	if h.heard = time.Now(); e.Event == protocol.Prompted {
		h.said = ""
	}
	switch e.Event {
	case protocol.Prompted, protocol.UsedTool:
		if h.status = working; !e.Own {
			h.guard = guard{}
		}
		return
	case protocol.Waiting:
		h.status = waiting
		return
	case protocol.Started:
		if h.midTurn() { // a host starts again after compacting its context
			return
		}
	case protocol.Failed:
		h.failures, h.failed = h.failures+1, time.Now()
	default:
		h.read, h.failures = nil, 0
		// A notice that was passed over amid other work is worth giving once more.
		if h.nudged {
			h.hooks.outstanding = false
		}
	}
	h.status = idle
}

func (h *Host) midTurn() bool { return h.status == working || h.status == waiting }

// nudge returns the words for a turn that is under way.
func (h *Host) nudge(e protocol.Event, state inbox.State) string {
	wait, wanted := h.wait(&h.hooks, state)
	// A person's prompt is always told what waits; a prompt of ours has just said it.
	if wanted && (e.Event == protocol.Prompted && !e.Own || e.Event == protocol.UsedTool && wait <= 0) {
		defer func() { h.nudged = true }()
		return h.give(&h.hooks, state).Text
	}
	defer func() { h.greeting = "" }()
	return h.greeting
}

// wait returns how long until p's next notice, if one is wanted at all.
func (h *Host) wait(p *pacer, s inbox.State) (wait time.Duration, wanted bool) {
	if wait = p.wait(s); s.Waking.Total() == 0 {
		wait = 0
	}
	if h.failures > 0 {
		wait = max(wait, backOff(firstRepeat/2, h.failures-1)-time.Since(h.failed))
	}
	return max(wait, h.guard.wait()), s.Waking.Total() > 0 && s.Readers == 0 || len(h.lost) > 0
}

func (h *Host) give(p *pacer, s inbox.State) protocol.Wake {
	var words []string
	if h.greeting != "" {
		words = append(words, h.greeting)
	}
	if unread := Describe(s.Waking); unread != "" {
		p.gave(s.Activity)
		words = append(words, Mark+unread+" waiting. Call mesh_inbox to read."+h.inherited.describe(s))
	}
	if len(h.lost) > 0 {
		words = append(words, Mark+NewReminder(h.lost).String())
	}
	// The reminder stands again if this turn fails too.
	h.greeting, h.nudged, h.read, h.lost = "", false, append(h.read, h.lost...), nil
	h.inherited = nil
	text := strings.Join(words, " ") + h.guard.woke(s.Arrivals)
	return protocol.Wake{Mail: s.Waking.Mail, Mentions: s.Waking.Mentions, Posts: s.Waking.Posts, Text: text}
}

// Veto has Wait ask before it returns a notice, and return none if the answer is true.
func (h *Host) Veto(veto func() bool) { h.change(func() { h.veto = veto }) }

// Dismiss ends the Wait in progress.
func (h *Host) Dismiss() { h.change(func() { h.dismiss() }) }

// Wait returns the next notice that should start a turn. A later Wait ends it
// with no words, so a host that starts one at every turn's end has one at a time.
func (h *Host) Wait(ctx context.Context) string {
	ctx, dismiss := context.WithCancel(ctx)
	defer dismiss()
	w := h.listen(&Waker{host: h, pacer: &h.hooks, idleOnly: true})
	defer w.Close()
	var veto func() bool
	h.change(func() {
		h.dismiss()
		h.dismiss, veto = dismiss, h.veto
	})
	notice, err := w.Next(ctx)
	if err == nil && veto() {
		return ""
	}
	if err == nil {
		h.change(func() {
			if h.heard = time.Now(); h.status != "" {
				h.status = working
			}
		})
	}
	return notice.Text
}
