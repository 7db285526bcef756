//go:build faults && linux

package faulttest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/meshmail/meshmail/mesh/message"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// home is a mesh on one machine. One goroutine does all its sending and reading, so a seed repeats it.
type home struct {
	*run
	rng     *rand.Rand
	disk    disk
	program program
	// began is when the round began, and answers is all that its reads have said.
	began   time.Time
	answers string
	// lost counts the messages that damage has lost so far.
	lost int
	// findings holds the lines of doctor that earlier rounds have used.
	findings map[string]bool
}

// TestStorageOnOneMachine puts each of several homes through two faults, of which the first comes from the list in turn.
func TestStorageOnOneMachine(t *testing.T) {
	count, seed := max(len(homeFaults), setting(t, "FAULT_COUNT", "200")/5), setting(t, "FAULT_SEED", "1")
	var mu sync.Mutex
	var sends, deliveries, lost int
	struck, told := map[string]int{}, map[string]int{}
	t.Cleanup(func() {
		t.Logf("seed %d, %d homes, faults: %v", seed, count, struck)
		t.Logf("%d sends returned an id, %d deliveries, %d messages lost to damage, of which were told by: %v", sends, deliveries, lost, told)
	})
	for i := range count {
		rng := rand.New(rand.NewPCG(uint64(seed), uint64(i)))
		faults := []homeFault{homeFaults[i%len(homeFaults)], pick(rng, homeFaults)}
		t.Run(fmt.Sprint(i+1, " ", faults[0].name), func(t *testing.T) {
			t.Parallel()
			h := newHome(t, rng)
			for _, f := range faults {
				if !t.Failed() {
					h.round(f)
				}
			}
			verdict := h.history.Check()
			mu.Lock()
			defer mu.Unlock()
			sends, deliveries, lost = sends+int(h.sent.Load()), deliveries+len(h.history.Deliveries), lost+verdict.Lost
			for _, f := range faults {
				struck[f.name]++
			}
			for source, n := range verdict.Told {
				told[source] += n
			}
		})
	}
}

func newHome(t *testing.T, rng *rand.Rand) *home {
	h := &home{rng: rng, disk: newDisk(t), program: newProgram(t), findings: map[string]bool{}}
	m := mt.At(t, filepath.Join(string(h.disk), "home"))
	m.Program = string(h.program)
	h.run = newRun(t, &cluster{Mesh: m})
	for i, name := range names {
		h.addAgent(&machine{t: t, name: name, program: h.program, log: newLog(t, name)}, i < 2)
	}
	return h
}

// round is traffic, a fault, more traffic, and then the reading of all that is left.
func (h *home) round(f homeFault) {
	h.t.Log("fault:", f.name)
	h.began, h.answers = time.Now(), ""
	logs := h.logs()
	h.traffic()
	f.strike(h)
	h.send(40)
	h.readAll()
	h.gatherReports(logs)
	h.checkHistory()
}

// traffic leaves some mail read, some shown and not confirmed, and some unread.
func (h *home) traffic() {
	h.send(40)
	for _, a := range h.agents {
		h.read(a, 1+h.rng.IntN(25), h.rng.IntN(4) > 0)
	}
	h.send(20)
}

func (h *home) send(n int) {
	for range n {
		s := randomSend(h.rng, 10)
		if _, err := pick(h.rng, h.agents).send(h.t.Context(), s, false); err != nil && !h.diskFull.Load() {
			h.complain(fmt.Sprintf("a send to %s failed: %v", s.To, err))
			return
		} else if err != nil {
			return
		}
	}
}

// read takes one answer, and either confirms it and replies to its requests, or gives it back.
func (h *home) read(a *agent, limit int, confirm bool) (shown int) {
	ctx, p, began := h.t.Context(), a.process.Load(), time.Now()
	answer, err := p.Read(ctx, protocol.Read{Limit: limit})
	h.shown(a.name, answer.Shown, began)
	h.answers += answer.Text + "\n"
	if ids := message.IDs(answer.Shown); err == nil && confirm {
		_, err = p.Ack(ctx, ids...)
	} else if err == nil {
		_, err = p.Release(ctx, 0, ids...)
	}
	if err != nil {
		h.complain(fmt.Sprintf("a read by %s failed: %v", a.name, err))
		return 0
	}
	for _, it := range answer.Shown {
		if it.Kind == message.Anycast && confirm {
			_, _ = a.send(ctx, Send{Kind: message.DM, To: it.From, ReplyTo: it.ID, Series: "replies"}, false) // the history has it
		}
	}
	return len(answer.Shown)
}

// readAll reads until nothing is owed, or nothing has come for longer than a dead holder's claim lasts.
func (h *home) readAll() {
	const quiet = 8 * time.Second
	lostBefore := h.lost
	for last := time.Now(); time.Since(last) < quiet; {
		shown := 0
		for _, a := range h.agents {
			shown += h.read(a, 0, true)
		}
		verdict := h.history.Check()
		if h.lost = verdict.Lost; shown > 0 {
			last = time.Now()
		} else if h.lost == lostBefore && len(verdict.Broken[Delivered])+len(verdict.Broken[OneReply]) == 0 {
			return
		} else {
			time.Sleep(250 * time.Millisecond)
		}
	}
}

// halt leaves nothing writing to the home until resume is called. The broker is stopped or killed.
// The sidecars end too, or if they may stay are now and then only paused, and so remember how far each stream went.
func (h *home) halt(mayStay bool) (resume func()) {
	stay, kill := mayStay && h.rng.IntN(2) == 0, h.rng.IntN(2) == 0
	h.t.Logf("the broker is killed: %t; the sidecars stay: %t", kill, stay)
	for _, a := range h.agents {
		switch p := a.process.Load(); {
		case stay:
			mt.Must(h.t, p.Cmd.Process.Signal(syscall.SIGSTOP))
		case kill:
			p.Kill()
		default:
			p.Stop()
		}
	}
	if broker, running := h.Broker().Running(); kill && running {
		mt.Must(h.t, syscall.Kill(broker.PID, syscall.SIGKILL))
		mt.Eventually(h.t, "the broker has ended", func() bool { _, running := h.Broker().Running(); return !running })
		h.mayRepeat()
	} else {
		h.Run("down")
	}
	return func() {
		h.Run("up")
		for _, a := range h.agents {
			if stay {
				mt.Must(h.t, a.process.Load().Cmd.Process.Signal(syscall.SIGCONT))
			} else if a.start(); h.t.Failed() {
				h.t.FailNow()
			}
		}
	}
}

// logs returns the lines of the broker's log and of each sidecar's.
func (h *home) logs() (lines []string) {
	paths := []string{filepath.Join(h.Broker().Dir, "broker.log")}
	for _, a := range h.agents {
		paths = append(paths, a.log.Name())
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if !errors.Is(err, os.ErrNotExist) {
			mt.Must(h.t, err)
		}
		lines = slices.AppendSeq(lines, strings.Lines(string(text)))
	}
	return lines
}
