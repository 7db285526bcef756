package wake

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshmail/meshmail/mesh/inbox"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// fake is an inbox's summary, moved by hand.
type fake struct {
	mu      sync.Mutex
	state   inbox.State
	changed chan struct{}
	notices []time.Duration
}

func (f *fake) Changed() <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.changed
}

func (f *fake) RecentState(context.Context) (inbox.State, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.state, nil
}

func (f *fake) State(ctx context.Context) (inbox.State, error) { return f.RecentState(ctx) }

func (f *fake) change(do func(*inbox.State)) {
	f.mu.Lock()
	do(&f.state)
	close(f.changed)
	f.changed = make(chan struct{})
	f.mu.Unlock()
	synctest.Wait()
}

func arrive(s *inbox.State) { s.Waking.Mail++; s.Arrivals++ }

func read(s *inbox.State) {
	s.Leased, s.Waking.Mail, s.Reads, s.ArrivalsAtRead = s.Waking.Mail, 0, s.Reads+1, s.Arrivals
}

func confirm(s *inbox.State) { s.Leased, s.Confirms = 0, s.Confirms+1 }

func release(s *inbox.State) { s.Waking.Mail, s.Leased, s.Releases = s.Leased, 0, s.Releases+1 }

// watch runs a waker, and host after each notice. It returns when the notices came.
func watch(t *testing.T, host func(*fake), script func(*fake)) (at []time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		f, start := &fake{changed: make(chan struct{})}, time.Now()
		notices := make(chan struct{}, 1000)
		go func() {
			for w := NewHost(f, nil).Subscribe(); ; notices <- struct{}{} {
				if _, err := w.Next(t.Context()); err != nil {
					return
				}
				f.mu.Lock()
				f.notices = append(f.notices, time.Since(start))
				f.mu.Unlock()
			}
		}()
		script(f)
		for end := time.After(3 * time.Hour); at == nil; {
			select {
			case <-notices:
				host(f)
			case <-end:
				f.change(func(*inbox.State) { at = slices.Clone(f.notices) })
			}
		}
	})
	return at
}

func TestIgnoredNoticeIsRepeatedWithBackOff(t *testing.T) {
	at := watch(t, func(*fake) {}, func(f *fake) {
		for range 500 {
			f.change(arrive)
		}
	})
	var want []time.Duration
	for _, s := range []time.Duration{0, 30, 90, 210, 450, 930, 1890, 3810, 7410} {
		want = append(want, s*time.Second)
	}
	if !slices.Equal(at, want) {
		t.Fatalf("notices at %v", at)
	}
}

func TestMailAfterAReadWakesAtOnce(t *testing.T) {
	at := watch(t, func(*fake) {}, func(f *fake) {
		for range 5 {
			f.change(arrive)
			f.change(read)
			f.change(confirm)
		}
	})
	if !slices.Equal(at, make([]time.Duration, 5)) {
		t.Fatalf("notices at %v", at)
	}
}

func TestFailingTurnsBackOff(t *testing.T) {
	at := watch(t, func(f *fake) { f.change(read); f.change(release) }, func(f *fake) { f.change(arrive) })
	if n := len(at); n < 5 || n > 20 || at[n-1]-at[n-2] < 30*time.Minute {
		t.Fatalf("notices at %v", at)
	}
}

func TestLoopGuardDoublesFromAMinuteToAnHour(t *testing.T) {
	at := watch(t, func(f *fake) { f.change(read); f.change(confirm); f.change(arrive) }, func(f *fake) { f.change(arrive) })
	want := make([]time.Duration, 20)
	for _, m := range []time.Duration{1, 3, 7, 15, 31, 63, 123} {
		want = append(want, m*time.Minute)
	}
	if !slices.Equal(at, want) {
		t.Fatalf("notices at %v", at)
	}
}

func TestFailedTurnsAreRemindedWithBackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := NewHost(&fake{changed: make(chan struct{})}, nil)
		h.Event(t.Context(), protocol.Event{Event: protocol.Prompted})
		h.Read([]string{"the-id"})
		for _, want := range []time.Duration{15 * time.Second, 30 * time.Second, time.Minute} {
			h.Event(t.Context(), protocol.Event{Event: protocol.Failed})
			start := time.Now()
			if text := h.Wait(t.Context()); time.Since(start) != want || !strings.Contains(text, "the-id") {
				t.Fatalf("after %s: %s", time.Since(start), text)
			}
		}
		h.Event(t.Context(), protocol.Event{Event: protocol.Stopping})
		ctx, cancel := context.WithTimeout(t.Context(), 24*time.Hour)
		defer cancel()
		if text := h.Wait(ctx); text != "" {
			t.Fatalf("after a good turn: %s", text)
		}
	})
}
