//go:build faults && linux

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// agent is a sidecar and its host, which outlives it.
type agent struct {
	*machine
	run     *run
	flags   []string
	process atomic.Pointer[client.Process]
	// struck is held by the fault that is working on the agent.
	struck sync.Mutex
}

// breath keeps a host from spinning on a sidecar that is down.
const breath = 20 * time.Millisecond

// start keeps trying, as a service manager would: a sidecar does not start without a broker.
func (a *agent) start() {
	for giveUp := time.Now().Add(2 * mt.Patience); a.t.Context().Err() == nil; time.Sleep(breath) {
		p, err := client.Start(a.t.Context(), a.command(a.run.Mesh, append([]string{"sidecar", "--as", a.name}, a.flags...)...))
		if err == nil {
			a.process.Store(p)
			return
		}
		if time.Now().After(giveUp) {
			a.t.Errorf("%s does not start: %v", a.name, err)
			return
		}
	}
}

// call fails the test if a call hangs, or fails in a way that no fault explains.
func (a *agent) call(ctx context.Context, what string, do func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, 2*mt.Patience)
	defer cancel()
	err := do(limited)
	if err == nil || ctx.Err() != nil || what == "reply" && errors.Is(err, message.Conflict) {
		return err
	}
	if !errors.Is(err, message.Unreachable) && (!a.run.diskFull.Load() || !saysFull(err.Error())) {
		a.run.complain(fmt.Sprintf("a %s by %s failed with code %s: %v", what, a.name, message.CodeOf(err), err))
	}
	time.Sleep(breath)
	return err
}

// send records a message and sends it, and returns its text. With a key it is repeated until it has an id.
func (a *agent) send(ctx context.Context, s Send, keyed bool) (text string, err error) {
	s.From = a.name
	at, text := a.run.begin(s)
	what, tool, args := "send", "mesh_dm", client.Args{"to": s.To}
	switch {
	case s.ReplyTo != "":
		what, tool, args = "reply", "mesh_reply", client.Args{"id": s.ReplyTo}
	case s.Kind == message.Channel:
		tool, args = "mesh_send", client.Args{"channel": s.To}
	case s.Kind == message.Anycast:
		tool, args = "mesh_anycast", client.Args{"role": s.To}
	}
	if args["text"] = text; keyed {
		args["key"] = text
	}
	for {
		err = a.call(ctx, what, func(ctx context.Context) error {
			id, err := a.process.Load().Send(ctx, tool, args)
			if err == nil {
				a.run.returned(at, id)
			}
			return err
		})
		if err == nil || !keyed || ctx.Err() != nil {
			return text, err
		}
	}
}

// randomSend returns a send that is a request so many times in a hundred, and otherwise mail or a post.
func randomSend(rng *rand.Rand, requests int) Send {
	s := Send{Kind: message.DM, To: pick(rng, names), Series: "load"}
	if n := rng.IntN(100); n < requests {
		s.Kind, s.To = message.Anycast, role
	} else if n < 30 {
		s.Kind, s.To = message.Channel, pick(rng, channels)
	}
	return s
}

// write sends one message after another until the run has enough.
func (a *agent) write(ctx context.Context, rng *rand.Rand) {
	for ctx.Err() == nil && !a.run.enough.Load() {
		_, _ = a.send(ctx, randomSend(rng, 2), rng.IntN(10) == 0) // the history has it
		// Ahead of the faults, traffic slows but never stops, so that each fault meets some.
		if a.run.sent.Load() > a.run.due.Load() {
			time.Sleep(breath)
		}
	}
}

// read takes one answer, confirms it and replies to its requests. Now and then it gives it back instead.
func (a *agent) read(ctx context.Context, rng *rand.Rand) (idle bool) {
	p, began := a.process.Load(), time.Now()
	var answer protocol.ReadResult
	if a.call(ctx, "read", func(ctx context.Context) (err error) {
		answer, err = p.Read(ctx, protocol.Read{WaitMs: 500, Omit: "text"})
		return err
	}) != nil {
		return false
	}
	if len(answer.Shown) == 0 {
		return answer.Held == 0
	}
	a.run.shown(a.name, answer.Shown, began)
	// The host is at work, so that a kill often finds mail shown and not confirmed.
	time.Sleep(time.Duration(rng.IntN(100)) * time.Millisecond)
	// What is not settled comes back if the sidecar dies, and is the host's to finish if not.
	insist := func(try func() error) {
		for err := try(); err != nil && !errors.Is(err, message.Conflict) && ctx.Err() == nil && a.process.Load() == p; {
			err = try()
		}
	}
	ids, giveBack := message.IDs(answer.Shown), rng.IntN(50) == 0
	insist(func() error {
		return a.call(ctx, "confirmation", func(ctx context.Context) (err error) {
			if giveBack {
				_, err = p.Release(ctx, 0, ids...)
			} else {
				_, err = p.Ack(ctx, ids...)
			}
			return err
		})
	})
	for _, it := range answer.Shown {
		if it.Kind == message.Anycast && !giveBack {
			insist(func() error {
				_, err := a.send(ctx, Send{Kind: message.DM, To: it.From, ReplyTo: it.ID, Series: "replies"}, false)
				return err
			})
		}
	}
	return false
}

func (r *run) addAgent(m *machine, holder bool) {
	a, name := &agent{machine: m, run: r}, m.name
	a.flags = strings.Fields("--join " + strings.Join(channels, " --join "))
	for _, channel := range channels {
		r.history.Members[channel] = append(r.history.Members[channel], name)
	}
	if holder {
		a.flags, r.history.Members[role] = append(a.flags, "--role", role), append(r.history.Members[role], name)
	}
	if a.start(); r.t.Failed() {
		r.t.FailNow()
	}
	r.t.Cleanup(func() { a.process.Load().Kill() })
	r.agents = append(r.agents, a)
}
