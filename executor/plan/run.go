package plan

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/gofrs/flock"

	"github.com/meshmail/meshmail/executor/cli"
	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/artifact"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar"
)

// Config is a run's settings.
type Config struct {
	Sidecar  sidecar.Config
	Executor cli.Executor
	Dir      string
	// Resume is the id of an earlier run to go on with.
	Resume    string
	AllowExec bool
	// Concurrency caps the CLIs and commands that run at once.
	Concurrency int
	// Caps.Tokens is Floor if zero.
	Caps cli.Caps
	// Progress is told of each step as it happens.
	Progress func(line string)
}

// Report is how a run ended.
type Report struct {
	ID    string       `json:"id"`
	Nodes []NodeReport `json:"nodes"`
}

// NodeReport is how one node ended: done, kept from before, failed or skipped.
type NodeReport struct {
	ID       string        `json:"id"`
	Outcome  string        `json:"outcome"`
	Error    string        `json:"error,omitempty"`
	Artifact string        `json:"artifact,omitempty"`
	Seconds  float64       `json:"seconds"`
	Cost     *message.Cost `json:"cost,omitempty"`
}

type run struct {
	Config
	id      string
	plan    *Plan
	sidecar *sidecar.Sidecar
	steps   map[*Node]*step
	slots   chan struct{}

	mu    sync.Mutex
	spent message.Spending
	// pins releases each of the artifacts that the run keeps from being collected.
	pins map[string]func()
}

// Run runs a plan's unfinished nodes. It fails if any does, and has a report once any could have run.
func Run(ctx context.Context, p *Plan, cfg Config) (*Report, error) {
	agent, err := sidecar.OpenWithoutName(ctx, cfg.Sidecar)
	if err != nil {
		return nil, err
	}
	defer agent.Close()
	r := &run{Config: cfg, plan: p, sidecar: agent, steps: map[*Node]*step{}, slots: make(chan struct{}, cfg.Concurrency), pins: map[string]func(){}}
	defer r.unpin(context.WithoutCancel(ctx))
	r.Caps.Tokens = cmp.Or(r.Caps.Tokens, Floor(p))
	for _, n := range p.Nodes {
		r.steps[n] = &step{run: r, node: n, report: NodeReport{ID: n.ID}}
		if err := r.steps[n].ready(ctx); err != nil {
			return nil, fmt.Errorf("nothing was run: node %s: %w", n.ID, err)
		}
	}
	unlock, err := r.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	r.say("Run %s, of %s.", r.id, framing.Plural(len(p.Nodes), "node"))
	outcomes := p.Run(func(n *Node, after []*Node) error { return r.steps[n].runOnce(ctx, after) })
	report := &Report{ID: r.id}
	for _, n := range p.Nodes {
		node := r.steps[n].report
		if failure := outcomes[n]; failure != nil {
			if node.Outcome, node.Error = "failed", failure.Error(); errors.Is(failure, ErrSkipped) {
				node.Outcome = "skipped"
			}
			err = fmt.Errorf("the run did not finish; go on with --resume %s", r.id)
		}
		report.Nodes = append(report.Nodes, node)
	}
	return report, err
}

// begin gives the run its id, and keeps a second process on this machine from running it too.
func (r *run) begin(ctx context.Context) (unlock func(), err error) {
	if r.id = strings.ToLower(strings.TrimSpace(r.Resume)); r.id == "" {
		r.id = strings.ToLower(rand.Text()[:10])
		_, err = r.saveCheckpoint(ctx, "run", "plan", r.plan.Objective)
	} else if _, known, readErr := r.checkpoint(ctx, "run"); !known {
		err = cmp.Or(readErr, message.NotFound.Errorf("%s has no run %s in space %s", r.Sidecar.Agent, message.Quote(r.Resume), r.Sidecar.Space))
	}
	if err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(r.Sidecar.Home.AgentDir(r.Sidecar.Space, r.Sidecar.Agent), "run-"+r.id))
	if free, err := lock.TryLock(); !free {
		return nil, cmp.Or(err, message.Conflict.Errorf("run %s is still going", r.id))
	}
	return func() { _ = errors.Join(os.Remove(lock.Path()), lock.Close()) }, nil
}

// saveCheckpoint stores a text under a key of this run, and returns its artifact.
func (r *run) saveCheckpoint(ctx context.Context, key, name, text string) (artifact.Info, error) {
	// What was paid for is stored even after an interrupt.
	ctx = context.WithoutCancel(ctx)
	info, err := r.sidecar.Artifacts.Put(ctx, name, strings.NewReader(text))
	if err != nil {
		return info, err
	}
	return info, cmp.Or(r.pin(info.ID), r.sidecar.Artifacts.SaveCheckpoint(ctx, r.id, key, info.ID))
}

// pin keeps an artifact for as long as the run goes on.
func (r *run) pin(id string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pins[id] != nil {
		return nil
	}
	release, err := r.sidecar.Artifacts.Pin(id)
	if err == nil {
		r.pins[id] = release
	}
	return err
}

// unpin counts the run's end as a use of its artifacts, so that they outlast a long run as they do a short one.
func (r *run) unpin(ctx context.Context) {
	reachable := true
	for id, release := range r.pins {
		reachable = reachable && !errors.Is(r.sidecar.Artifacts.Use(ctx, id), message.Unreachable)
		release()
	}
}

// checkpoint returns what was saved under a key of this run, and keeps it for as long as the run goes on.
func (r *run) checkpoint(ctx context.Context, key string) (info artifact.Info, found bool, err error) {
	if info, found, err = r.sidecar.Artifacts.Checkpoint(ctx, r.id, key); found {
		err = r.pin(info.ID)
	}
	return info, found, err
}

func (r *run) say(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Progress(framing.Line(fmt.Sprintf(format, args...)))
}
