package mcpserver

import (
	"io"
	"os"
	"testing"
	"time"

	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestVerdictsOverTime(t *testing.T) {
	ready := time.Unix(1000, 0)
	const never = -1
	for name, c := range map[string]struct {
		taken, now          time.Duration
		gone                bool
		check, cancel, call verdict
		doubt               bool
	}{
		"unread":                   {taken: never, now: outlive, check: keep, cancel: release, call: keep},
		"unread for long":          {taken: never, now: abandonAfter, check: release, cancel: release, call: keep},
		"unread, host gone":        {taken: never, gone: true, check: release, cancel: release, call: keep},
		"just taken, promptly":     {taken: time.Millisecond, now: time.Millisecond, check: keep, cancel: keep, doubt: true, call: confirm},
		"just taken, after a halt": {taken: outlive, now: outlive, check: keep, cancel: release, call: confirm},
		"taken earlier":            {taken: checkEvery, now: outlive, check: keep, cancel: keep, call: confirm},
		"outlived":                 {taken: checkEvery, now: checkEvery + outlive, check: confirm, cancel: keep, call: confirm},
		"outlived, host gone":      {taken: checkEvery, now: checkEvery + outlive, gone: true, check: release, cancel: keep, call: confirm},
	} {
		a, now := &answer{ready: ready}, ready.Add(c.now)
		if c.taken != never {
			a.taken = ready.Add(c.taken)
		}
		cancel, doubt := a.onCancel(now)
		if check := a.onCheck(now, c.gone); check != c.check || cancel != c.cancel || doubt != c.doubt || a.onRequest() != c.call {
			t.Errorf("%s: check %d, cancel %d (doubt %t), request %d", name, check, cancel, doubt, a.onRequest())
		}
	}
}

func TestOutputCountsOnlyWhatWasRead(t *testing.T) {
	for name, pipe := range map[string]func() (r, w *os.File, err error){"pipe": os.Pipe, "socket": mt.SocketPair} {
		t.Run(name, func(t *testing.T) {
			r, w, err := pipe()
			mt.Must(t, err)
			defer func() { _ = w.Close() }()
			out := newOutput(w)
			step := func(write, read int64, all bool) {
				t.Helper()
				_, err := out.Write(make([]byte, write))
				mt.Must(t, err)
				_, err = io.CopyN(io.Discard, r, read)
				mt.Must(t, err)
				if taken, written := out.taken(), out.written.Load(); taken > written || (taken == written) != all {
					t.Fatalf("%d of %d bytes count as taken", taken, written)
				}
			}
			step(100, 0, false)
			step(0, 99, false)
			step(0, 1, true)
			step(100, 0, false)
			mt.Must(t, r.Close())
			if out.taken() > 100 {
				t.Fatal("closing counts as reading")
			}
		})
	}
}
