//go:build faults && linux

package faulttest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/meshmail/meshmail/mesh/message"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// resumeWithin is how soon sends must work again once a leader is lost, and as long as one send keeps trying.
// nats-server calls an election within 9 s, and takes as long again after a split vote. A sidecar then needs
// up to 2 s to repeat a request that was lost, and 2 s more to get past a node that is cut off.
const resumeWithin = 25 * time.Second

// fault is one kind of trouble. It has ended when strike returns, unless it is a sidecar's.
type fault struct {
	name   string
	weight int
	strike func(*run, *rand.Rand)
}

var faults = []fault{
	{"kill a sidecar", 36, onAgent(func(a *agent, _ *rand.Rand) {
		a.process.Load().Kill()
		a.start()
	})},
	{"pause a sidecar", 16, onAgent(func(a *agent, rng *rand.Rand) { pause(a.process.Load().Cmd.Process.Pid, rng) })},
	{"cut off a sidecar", 10, onAgent(func(a *agent, rng *rand.Rand) {
		defer a.cut(a.run.machines()...)()
		linger(rng)
	})},
	{"pause a broker", 10, func(r *run, rng *rand.Rand) { pause(pick(rng, r.nodes).cmd.Process.Pid, rng) }},
	{"kill a broker", 8, func(r *run, rng *rand.Rand) {
		n := pick(rng, r.nodes)
		r.crash(n)
		linger(rng)
		n.start()
	}},
	{"kill every broker", 2, func(r *run, _ *rand.Rand) {
		r.crash(r.nodes...)
		for _, n := range r.nodes {
			n.start()
		}
	}},
	// From one peer or both. Its sidecars still reach it.
	{"partition the brokers", 10, func(r *run, rng *rand.Rand) {
		i, all := rng.IntN(3), r.machines()
		defer all[i].cut(all[(i+1)%3], all[(i+2*rng.IntN(2))%3])()
		linger(rng)
	}},
	{"rolling restart", 2, func(r *run, _ *rand.Rand) {
		for _, n := range r.nodes {
			r.whole(streams()...)
			n.stop(syscall.SIGTERM)
			n.start()
		}
	}},
	{"kill a leader", 3, loseLeader(func(r *run, n *node) func() {
		r.crash(n)
		return n.start
	})},
	{"cut off a leader", 3, loseLeader(func(r *run, n *node) func() { return n.cut(r.machines()...) })},
	{"flip bits on a node", 3, damageNode(flipBit)},
	{"cut off blocks on a node", 3, damageNode(cutOff)},
	{"put a node back", 2, onStorage(putNodeBack)},
	{"fill a node's disk", 2, onStorage(fillNode)},
	{"step a node's clock", 3, func(r *run, rng *rand.Rand) { r.stepClock(pick(rng, r.nodes).machine, rng) }},
	{"step a sidecar's clock", 3, func(r *run, rng *rand.Rand) { r.stepClock(pick(rng, r.agents).machine, rng) }},
}

// schedule returns n faults: one of each kind, then the rest by weight, all shuffled.
func schedule(rng *rand.Rand, n int) []fault {
	var deck []fault
	for _, f := range faults {
		deck = append(deck, slices.Repeat([]fault{f}, f.weight)...)
	}
	all := slices.Clone(faults)
	for len(all) < n {
		all = append(all, shuffled(rng, deck)...)
	}
	return shuffled(rng, all[:n])
}

func shuffled(rng *rand.Rand, list []fault) []fault {
	rng.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	return list
}

func pick[T any](rng *rand.Rand, from []T) T { return from[rng.IntN(len(from))] }

// linger is how long a fault lasts: mostly a moment, and one time in six past the time-outs of calls and claims.
func linger(rng *rand.Rand) {
	ms := 50 + rng.IntN(1500)
	if rng.IntN(6) == 0 {
		ms += 6000
	}
	time.Sleep(time.Duration(ms) * time.Millisecond)
}

func pause(pid int, rng *rand.Rand) {
	// One that has died by itself is reported when it is waited for.
	_ = syscall.Kill(pid, syscall.SIGSTOP)
	linger(rng)
	_ = syscall.Kill(pid, syscall.SIGCONT)
}

// onAgent strikes a little later and in the background, so that it overlaps the faults that follow.
func onAgent(strike func(*agent, *rand.Rand)) func(*run, *rand.Rand) {
	return func(r *run, rng *rand.Rand) {
		r.striking.Go(func() {
			a := pick(rng, r.agents)
			time.Sleep(time.Duration(rng.IntN(2000)) * time.Millisecond)
			a.struck.Lock()
			defer a.struck.Unlock()
			strike(a, rng)
		})
	}
}

func (r *run) crash(nodes ...*node) {
	for _, n := range nodes {
		_ = n.cmd.Process.Kill()
	}
	r.mayRepeat()
	for _, n := range nodes {
		n.stop(syscall.SIGKILL)
	}
}

// targets returns a send for each stream that takes messages, and that stream.
func targets() (sends []Send, streams []string) {
	sends = []Send{{Kind: message.Channel, To: channels[0]}, {Kind: message.Anycast, To: role}}
	streams = []string{"POSTS", "ROLE_" + role}
	for _, name := range names {
		sends, streams = append(sends, Send{Kind: message.DM, To: name}), append(streams, "MAIL_"+name)
	}
	return sends, streams
}

func streams() []string {
	_, all := targets()
	for _, name := range names {
		all = append(all, "LOG_"+name)
	}
	return append(all, "CLAIMS", "DIRECTORY", "POSITIONS")
}

// loseLeader takes a stream's leader from a healthy mesh, and keeps it away
// until every agent has sent to every stream. Each send must work at the first call.
func loseLeader(lose func(*run, *node) (restore func())) func(*run, *rand.Rand) {
	return func(r *run, rng *rand.Rand) {
		r.striking.Wait()
		r.whole(streams()...)
		r.probe()
		_, led := targets()
		leader := r.whole(pick(rng, led))
		lost := time.Now()
		defer lose(r, leader)()
		if failed := r.probe(); failed > 0 {
			r.complain(fmt.Sprintf("%d sends failed instead of waiting for an election", failed))
		}
		took := time.Since(lost).Round(10 * time.Millisecond)
		r.t.Logf("without %s, sends resumed in %s", leader.name, took)
		if r.resumed = append(r.resumed, took); took > resumeWithin {
			r.complain(fmt.Sprintf("sends resumed %s after the loss of a leader", took))
		}
	}
}

// probe returns once a new send from every agent to every stream has returned an id, and counts the calls that failed.
func (r *run) probe() int64 {
	ctx, cancel := context.WithTimeout(r.t.Context(), mt.Patience)
	defer cancel()
	var probes sync.WaitGroup
	var failed atomic.Int64
	sends, _ := targets()
	for _, a := range r.agents {
		for _, s := range sends {
			probes.Go(func() {
				for s.Series = "probes"; ctx.Err() == nil; failed.Add(1) {
					if _, err := a.send(ctx, s, false); err == nil {
						return
					}
				}
				r.t.Errorf("%s cannot send to %s", a.name, s.To)
			})
		}
	}
	probes.Wait()
	return failed.Load()
}
