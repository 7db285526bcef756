//go:build faults && linux

package faulttest

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/meshmail/meshmail/mesh/message"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// Every agent sends and reads, and is in every channel. The first two hold the role.
var (
	names    = []string{"ann", "bob", "cat", "dan"}
	channels = []string{"news", "chat"}
)

const role = "work"

// run is a cluster under load, and the record of it.
type run struct {
	*cluster
	t      *testing.T
	agents []*agent
	// sent counts the sends that returned an id, and due is how many the next fault waits for.
	sent, due atomic.Int64
	enough    atomic.Bool
	striking  sync.WaitGroup
	// diskFull is set while a call may fail for lack of room.
	diskFull atomic.Bool
	// resumed holds how long sends took to work after a leader's loss, and mended how long a damaged node took to catch up.
	resumed, mended []time.Duration

	mu         sync.Mutex
	history    History
	complaints map[string]int
}

func newRun(t *testing.T, c *cluster) *run {
	return &run{cluster: c, t: t, history: History{Members: map[string][]string{}}, complaints: map[string]int{}}
}

func setting(t *testing.T, name, otherwise string) int {
	n, err := strconv.Atoi(cmp.Or(os.Getenv(name), otherwise))
	if err != nil || n < 1 {
		t.Fatalf("%s must be a positive whole number", name)
	}
	return n
}

// TestFaults is the whole run. A seed fixes the faults and each sender's
// choices, but not their timing. With -artifacts the processes' logs are kept.
func TestFaults(t *testing.T) {
	messages, count, seed := setting(t, "FAULT_MESSAGES", "100000"), setting(t, "FAULT_COUNT", "200"), setting(t, "FAULT_SEED", "1")
	seeds := rand.New(rand.NewPCG(uint64(seed), 0))
	fork := func() *rand.Rand { return rand.New(rand.NewPCG(seeds.Uint64(), 0)) }
	r := newRun(t, newCluster(t))
	for i, name := range names {
		r.addAgent(newMachine(t, name, 10+i), i < 2)
	}

	ctx, cancel := context.WithCancel(t.Context())
	var writers, readers sync.WaitGroup
	var drained atomic.Bool
	defer func() { cancel(); writers.Wait(); readers.Wait(); r.striking.Wait() }()
	for _, a := range r.agents {
		writes, reads := fork(), fork()
		writers.Go(func() { a.write(ctx, writes) })
		readers.Go(func() {
			// It ends on an empty read, so that a late repeat is in the history too.
			for done := false; !done && ctx.Err() == nil; {
				last := drained.Load()
				done = a.read(ctx, reads) && last
			}
		})
	}

	struck := map[string]int{}
	for i, f := range schedule(fork(), count) {
		r.await(messages * (i + 1) / (count + 1))
		t.Logf("%s fault %d, after %d messages: %s", time.Now().Format(clock), i+1, r.sent.Load(), f.name)
		f.strike(r, fork())
		struck[f.name]++
	}
	r.striking.Wait()
	r.await(messages)
	r.enough.Store(true)
	writers.Wait()
	r.drain()
	drained.Store(true)
	defer time.AfterFunc(mt.Patience, func() { r.complain("a reader never came to an empty inbox"); cancel() }).Stop()
	readers.Wait()
	t.Logf("seed %d, faults: %v", seed, struck)
	r.judge()
}

// await returns once n sends have returned an id, and at least a few since the call.
func (r *run) await(n int) {
	r.due.Store(max(int64(n), r.sent.Load()+20))
	for r.sent.Load() < r.due.Load() {
		before := r.sent.Load()
		mt.Eventually(r.t, "sends go on", func() bool { return r.sent.Load() > before })
	}
}

// drain waits until nothing is owed to any reader, or the debt has stopped shrinking.
func (r *run) drain() {
	least, since := -1, time.Now()
	for ; least != 0 && time.Since(since) < mt.Patience; time.Sleep(250 * time.Millisecond) {
		var broken map[Rule][]string
		r.locked(func() { broken = r.history.Check().Broken })
		if owed := len(broken[Delivered]) + len(broken[OneReply]); least < 0 || owed < least {
			least, since = owed, time.Now()
		}
	}
}

// checkHistory fails the test for each broken rule and each complaint.
func (r *run) checkHistory() Verdict {
	t, verdict := r.t, r.history.Check()
	for rule, violations := range verdict.Broken {
		t.Errorf("broken %d times: %s: %q", len(violations), rule, violations[:min(10, len(violations))])
	}
	r.locked(func() {
		for complaint, times := range r.complaints {
			t.Errorf("%d times: %s", times, complaint)
		}
	})
	return verdict
}

func (r *run) judge() {
	t, h, verdict := r.t, r.history, r.checkHistory()
	kinds := map[string]int{}
	for _, s := range h.Sends {
		switch {
		case s.ID == "":
			kinds["no id"]++
		case s.ReplyTo != "":
			kinds["reply"]++
		default:
			kinds[string(s.Kind)]++
		}
	}
	t.Logf("%d sends returned an id: %v", r.sent.Load(), kinds)
	t.Logf("%d deliveries, %d repeats, %d unmarked after a crash, %d dead letters", len(h.Deliveries), verdict.Repeats, verdict.Excused, verdict.Dead)
	t.Logf("after a leader's loss, sends resumed in %v", slices.Sorted(slices.Values(r.resumed)))
	t.Logf("after a fault to its storage, a node was in step again in %v", slices.Sorted(slices.Values(r.mended)))

	// The checker must notice one loss in this very history.
	lost := h.Sends[slices.IndexFunc(h.Sends, func(s Send) bool { return s.ID != "" })]
	h.Deliveries = slices.DeleteFunc(slices.Clone(h.Deliveries), func(d Delivery) bool { return d.ID == lost.ID })
	if found := h.Check().Broken[Delivered]; len(found) != len(verdict.Broken[Delivered])+1 {
		t.Errorf("the checker missed the planted loss of %s", lost.ID)
	} else {
		t.Logf("a planted loss is found: %s", found[0])
	}
}

func (r *run) locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

// complain fails the test at its end, so that the history is still checked.
func (r *run) complain(text string) { r.locked(func() { r.complaints[text]++ }) }

// mayRepeat notes that the record of what was just read may be lost.
func (r *run) mayRepeat() {
	r.locked(func() { r.history.Crashes = append(r.history.Crashes, time.Now()) })
}

// begin records a send, and returns its place and its text.
func (r *run) begin(s Send) (at int, text string) {
	r.locked(func() {
		at, s.Began = len(r.history.Sends), time.Now()
		s.Text = fmt.Sprintf("%d from %s to %s at %s", at, s.From, s.To, time.Now().Format(clock))
		r.history.Sends = append(r.history.Sends, s)
	})
	return at, s.Text
}

func (r *run) returned(at int, id string) {
	r.locked(func() { r.history.Sends[at].ID = id })
	r.sent.Add(1)
}

func (r *run) shown(reader string, items []message.Item, began time.Time) {
	r.locked(func() {
		for _, it := range items {
			it.Meta = nil
			r.history.Deliveries = append(r.history.Deliveries, Delivery{reader, it, began, time.Now()})
		}
	})
}
