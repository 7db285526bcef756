//go:build faults && linux

package faulttest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/meshmail/meshmail/mesh/message"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// The faults to one node's storage. None of them excuses a loss.

// onStorage strikes one node of a healthy cluster while an agent is away, so that there is unread mail
// to lose. Afterwards that node is asked to lead, and the agent reads from it alone.
func onStorage(strike func(r *run, n *node, unread func() (stream, text string), rng *rand.Rand)) func(*run, *rand.Rand) {
	return func(r *run, rng *rand.Rand) {
		r.striking.Wait()
		n, away := pick(rng, r.nodes), pick(rng, r.agents)
		sender := r.agents[(slices.Index(r.agents, away)+1)%len(r.agents)]
		r.t.Logf("%s is struck, and %s is away", n.name, away.name)
		r.whole(streams()...)
		away.process.Load().Kill()

		s, stream := Send{Kind: message.DM, To: away.name, Series: "unread"}, "MAIL_"+away.name
		if rng.IntN(3) == 0 {
			s.Kind, s.To, stream = message.Channel, channels[0], "POSTS"
		}
		var sent []string
		strike(r, n, func() (string, string) {
			for range 10 {
				text, _ := sender.send(r.t.Context(), s, true) // with a key it is repeated until it works
				sent = append(sent, text)
			}
			r.whole(stream)
			return stream, sent[len(sent)-10+rng.IntN(5)]
		}, rng)

		back := time.Now()
		r.whole(streams()...)
		r.mended = append(r.mended, time.Since(back).Round(10*time.Millisecond))
		r.askToLead(n, stream)
		defer away.cut(slices.DeleteFunc(r.machines(), func(m *machine) bool { return m == n.machine })...)()
		away.start()
		last, _ := sender.send(r.t.Context(), s, true)
		for giveUp := time.Now().Add(mt.Patience); !r.reached(away.name, last); time.Sleep(breath) {
			if time.Now().After(giveUp) {
				r.complain(fmt.Sprintf("%s got no new mail through %s after the damage", away.name, n.name))
				return
			}
		}
	}
}

func (r *run) askToLead(n *node, stream string) {
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Second)
	defer cancel()
	// It is refused if the node leads already.
	_, _ = r.operator.Store.Request(ctx, "$JS.API.STREAM.LEADER.STEPDOWN."+stream, fmt.Appendf(nil, `{"placement":{"preferred":%q}}`, n.name))
	r.t.Logf("%s is led by %s", stream, r.whole(stream).name)
}

func (r *run) reached(reader, text string) (found bool) {
	r.locked(func() {
		for _, d := range slices.Backward(r.history.Deliveries) {
			if found = d.Reader == reader && d.Text == text; found {
				return
			}
		}
	})
	return found
}

// end stops a node cleanly or kills it. A broker recovers differently from each.
func (r *run) end(n *node, rng *rand.Rand) {
	if rng.IntN(2) == 0 {
		r.t.Logf("%s is killed", n.name)
		r.crash(n)
	}
	n.stop(syscall.SIGTERM)
}

// damageNode harms an unread message, and one more block of any kind.
func damageNode(h harm) func(*run, *rand.Rand) {
	return onStorage(func(r *run, n *node, unread func() (string, string), rng *rand.Rand) {
		stream, text := unread()
		r.end(n, rng)
		if !h.near(r.t, n.dir, stream, text, rng) {
			r.t.Logf("%s had yet to store %q", n.name, text)
		}
		h.anywhere(r.t, n.dir, rng)
		n.start()
	})
}

func putNodeBack(r *run, n *node, unread func() (string, string), rng *rand.Rand) {
	r.end(n, rng)
	putBack := keepCopy(r.t, n.dir)
	n.start()
	r.whole(streams()...)
	unread()
	r.end(n, rng)
	putBack()
	n.start()
}

func fillNode(r *run, n *node, unread func() (string, string), rng *rand.Rand) {
	unread()
	before, err := n.log.Stat()
	mt.Must(r.t, err)
	r.mayRepeat() // a node that cannot write loses what a crash would
	r.diskFull.Store(true)
	defer r.diskFull.Store(false)
	defer n.disk.fill(r.t)()
	mt.Eventually(r.t, n.name+" says that its disk is full", func() bool {
		log, _ := os.ReadFile(n.log.Name())
		return saysFull(string(log[before.Size():]))
	})
	r.await(0)
	linger(rng)
}

// stepClock sets a machine's clock ahead or behind, and later right again. It stays
// within a quarter of an hour, since a key is rightly forgotten after a whole one.
func (r *run) stepClock(m *machine, rng *rand.Rand) {
	steps := (1 + rng.IntN(5)) * (1 - 2*rng.IntN(2))
	r.t.Logf("the clock of %s steps by %s", m.name, time.Duration(steps)*clockStep)
	m.program.setClock(r.t, steps)
	defer m.program.setClock(r.t, 0)
	r.await(0)
	linger(rng)
}
