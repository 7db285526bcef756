// Package worker claims the requests to its roles, runs an agent CLI on each, and replies.
//
//	err := worker.Run(ctx, worker.Config{Sidecar: cfg, Executor: cli.Executor{Env: os.Environ()}})
package worker

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/meshmail/meshmail/executor/cli"
	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/inbox"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar"
)

// Config is a worker's settings.
type Config struct {
	Sidecar  sidecar.Config
	Executor cli.Executor
	// Template is every request but for its task and depth.
	Template cli.Request
	// Daily caps a UTC day's work.
	Daily cli.Caps
	// Ready, if set, is told the worker's name and CLI once it serves.
	Ready func(name, cli string)
}

// A worker whose CLI is unavailable pauses for firstPause, doubling up to longestPause.
const (
	firstPause   = 30 * time.Second
	longestPause = 15 * time.Minute
)

type worker struct {
	Config
	sidecar *sidecar.Sidecar
	reader  *inbox.Reader
	ledger  *ledger

	mu      sync.Mutex
	backOff time.Duration
	until   time.Time
	why     string
	// stopClaiming ends the read in progress.
	stopClaiming func()
}

// Run serves until ctx ends. It runs as many requests at once as the sidecar may claim.
func Run(ctx context.Context, cfg Config) (err error) {
	if cfg.Template.CLI, err = cfg.Executor.Choose(cfg.Template); err != nil {
		return err
	}
	agent, err := sidecar.StartNumbered(ctx, cfg.Sidecar, cfg.Sidecar.Roles[0])
	if err != nil {
		return err
	}
	defer agent.Close()
	w := &worker{Config: cfg, sidecar: agent, reader: agent.Inbox.NewReader(), stopClaiming: func() {}}
	if w.ledger, err = openLedger(cfg.Sidecar.Home.AgentDir(cfg.Sidecar.Space, agent.Conn.Agent()), cfg.Daily); err != nil {
		return err
	}
	w.show(ctx, "")
	if cfg.Ready != nil {
		cfg.Ready(agent.Conn.Agent(), cfg.Template.CLI)
	}
	var running sync.WaitGroup
	defer running.Wait()
	for shown := ""; ctx.Err() == nil; {
		claiming, stop := context.WithCancel(ctx)
		until, why := w.paused(stop)
		if why != shown {
			shown = why
			w.show(ctx, why)
		}
		if why != "" {
			sleep(ctx, time.Until(until))
		} else if it, err := w.next(claiming); errors.Is(err, message.Denied) {
			stop()
			return err
		} else if err == nil && it.ID != "" {
			// Counted here, so that the next claim already sees it.
			limit, err := w.ledger.begin(cfg.Template.MaxCostUSD)
			running.Go(func() { w.serve(ctx, it, limit, err) })
		}
		stop()
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// paused returns why the worker may not claim, if it may not, and until when.
func (w *worker) paused(stopClaiming func()) (time.Time, string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopClaiming = stopClaiming; time.Now().Before(w.until) {
		return w.until, w.why
	}
	if err := w.ledger.check(); err != nil {
		// A minute at a time, since a sleeping laptop's timers stand still.
		return time.Now().Add(time.Minute), "until midnight UTC, " + err.Error()
	}
	return time.Time{}, ""
}

// pause stops the worker claiming for a while. With no reason, it only has it look at its caps.
func (w *worker) pause(why error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if why == nil {
		w.backOff = 0
	} else {
		w.backOff = min(max(firstPause, 2*w.backOff), longestPause)
		w.until, w.why = time.Now().Add(w.backOff), why.Error()
	}
	if why != nil || w.ledger.check() != nil {
		w.stopClaiming()
	}
}

// show puts the worker's state in the roster.
func (w *worker) show(ctx context.Context, whyPaused string) {
	status, activity := "serving", fmt.Sprintf("worker: %s, tools %s", w.Template.CLI, w.Template.Tools)
	if whyPaused != "" {
		status, activity = "paused", fmt.Sprintf("%.200s", whyPaused)
		w.Sidecar.Log.Warn("paused", "why", whyPaused)
	}
	if err := w.sidecar.Inbox.Update(ctx, func(card *directory.Card) { card.Status, card.Activity = status, activity }); err != nil {
		w.Sidecar.Log.Warn("the roster was not updated", "err", err)
	}
}

// next waits for a request. Other mail is cleared, and a sender who may expect an answer gets one.
func (w *worker) next(ctx context.Context) (message.Item, error) {
	answer, err := w.reader.Read(ctx, inbox.Query{Budget: message.MaxBudget, Limit: 1, Wait: time.Minute})
	w.sidecar.Inbox.Touch()
	if err != nil {
		sleep(ctx, time.Second)
	}
	for _, it := range answer.Shown[:min(len(answer.Shown), 1)] {
		if it.Kind == message.Anycast {
			return it, err
		}
		if it.Kind == message.DM && it.ReplyTo == "" {
			text := "I am a worker and take only requests. Send this with anycast to role " + strings.Join(w.Sidecar.Roles, " or ") + "."
			_, _ = w.sidecar.Conn.Reply(ctx, it, mail.Draft{Text: text, Key: it.MessageID()}) // a courtesy; the mail stays in history
		}
		if _, err := w.sidecar.Inbox.Ack(ctx, []string{it.ID}); err != nil {
			w.Sidecar.Log.Debug("mail was not cleared", "err", err)
		}
	}
	return message.Item{}, err
}
