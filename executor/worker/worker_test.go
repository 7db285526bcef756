package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshmail/meshmail/executor/cli"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestPausesDoubleUntilARequestIsServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &worker{ledger: newLedger(t, t.TempDir(), cli.Caps{})}
		pauseOnce := func() float64 {
			stopped := false
			if _, why := w.paused(func() { stopped = true }); why != "" {
				t.Fatalf("it is still paused: %s", why)
			}
			w.pause(errors.New("logged out"))
			until, why := w.paused(func() {})
			if !stopped || why != "logged out" {
				t.Fatalf("stopped claiming: %t, for the reason %q", stopped, why)
			}
			defer time.Sleep(time.Until(until))
			return time.Until(until).Minutes()
		}
		var minutes []float64
		for range 7 {
			minutes = append(minutes, pauseOnce())
		}
		w.pause(nil)
		mt.Equal(t, append(minutes, pauseOnce()), []float64{0.5, 1, 2, 4, 8, 15, 15, 0.5})
	})
}

func TestSpentBudgetPausesUntilMidnight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stopped := false
		w := &worker{ledger: newLedger(t, t.TempDir(), cli.Caps{Requests: 1}), stopClaiming: func() { stopped = true }}
		spend(t, w.ledger, cli.Usage{}, true)
		w.pause(nil)
		if _, why := w.paused(nil); !stopped || !strings.HasPrefix(why, "until midnight") {
			t.Errorf("stopped claiming: %t, for the reason %q", stopped, why)
		}
		time.Sleep(24 * time.Hour)
		if _, why := w.paused(nil); why != "" {
			t.Errorf("the next day it is paused: %s", why)
		}
	})
}

func TestOnlyTheWorkersOwnFailuresHandARequestBack(t *testing.T) {
	for err, want := range map[error]bool{
		cli.ErrUnavailable: true, cli.ErrRateLimited: true, message.Unreachable.Errorf("the broker is away"): true,
		fmt.Errorf("%w: %w", cli.ErrUnavailable, cli.ErrTooDeep): false,
		cli.ErrWorkFailed: false, cli.ErrTimedOut: false, cli.ErrBudgetSpent: false, cli.ErrOutputTooLarge: false, nil: false,
	} {
		if got := cannotServe(err); got != want {
			t.Errorf("%v: got %t", err, got)
		}
	}
}

// failingCLI gives the last line of its task as the reason for a failure.
const failingCLI = `#!/bin/sh
while read -r line; do reason=$last; last=$line; done
echo "$reason" >&2; exit 1`

func TestFailedWorkIsAnsweredAndALostLoginHandsTheRequestBack(t *testing.T) {
	dir := t.TempDir()
	mt.Must(t, os.WriteFile(filepath.Join(dir, "claude"), []byte(failingCLI), 0o700))
	m := mt.New(t)
	alice := m.Start("alice")
	ctx, stop := context.WithCancel(t.Context())
	ready, ended := make(chan struct{}), make(chan error, 1)
	go func() {
		ended <- Run(ctx, Config{
			Sidecar:  sidecar.Config{Home: m.Home, Space: mt.Space, Roles: []string{"fixer"}, Claims: 1, Program: alice.Process.Cmd.Path, Log: slog.New(slog.DiscardHandler)},
			Executor: cli.Executor{Env: []string{"PATH=" + dir}}, Template: cli.Request{Dir: dir},
			Ready: func(string, string) { close(ready) },
		})
	}()
	select {
	case <-ready:
		defer func() { stop(); mt.Must(t, <-ended) }()
	case err := <-ended:
		stop()
		t.Fatal(err)
	}

	id := alice.Ask("fixer", "The parser broke.")
	if reply := alice.Next(); reply.ReplyTo != id || reply.Outcome != message.Failed || !strings.Contains(reply.Text, "claude said: The parser broke.") {
		t.Fatalf("got %+v", reply)
	}

	id = alice.Ask("fixer", "Not logged in")
	mt.Eventually(t, "the worker pauses", func() bool { return strings.Contains(alice.Call("mesh_roster", nil, nil), "is not logged in") })
	if got := m.Start("bob", "--role", "fixer").Next(); got.ID != id {
		t.Errorf("another holder got %+v", got)
	}
}
