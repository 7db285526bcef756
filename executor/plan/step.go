package plan

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/meshmail/meshmail/mesh/artifact"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/tools"
)

// kinds is what a node can be. Going through a registry gives each the same validation and references.
var kinds = tools.Registry[*step]{
	tools.Define(tools.Spec{Name: Agent}, (*step).agent),
	tools.Define(tools.Spec{Name: Anycast}, (*step).anycast),
	tools.Define(tools.Spec{Name: Write}, (*step).write),
	tools.Define(tools.Spec{Name: Execute}, (*step).execute),
}

// placeholder resolves references for checking.
type placeholder struct{}

func (placeholder) Resolve(context.Context, tools.Reference, int) (string, error) { return "text", nil }

// check fails for a node of an unknown kind, or with input that its kind does not take.
func (n *Node) check(ctx context.Context) error {
	kind, err := kinds.Find(n.Kind)
	if err != nil {
		return fmt.Errorf("there is no tool %s; the tools are %s and %s", message.Quote(n.Kind), Write, Execute)
	}
	return kind.Check(ctx, placeholder{}, n.Input)
}

// step is one node in one run.
type step struct {
	*run
	node *Node
	// key changes if the node does, or anything that it comes after.
	key    string
	result artifact.Info
	report NodeReport
	// stored runs once the result is.
	stored func()
}

// ready finds, before anything is spent, what would keep the node from running.
func (s *step) ready(ctx context.Context) (err error) {
	switch s.node.Kind {
	case Agent:
		_, err = s.Executor.Choose(settingsOf(s.node).request(s.Dir))
	case Anycast:
		var args struct{ Role string }
		_ = json.Unmarshal(s.node.Input, &args) // Load has checked it
		role, _ := message.ParseName("role", args.Role)
		err = s.sidecar.Conn.Directory.Require(ctx, message.Anycast, role)
	case Execute:
		if !s.AllowExec {
			err = message.Denied.Errorf("it runs a command, which takes --allow-exec")
		}
	}
	return err
}

// runOnce runs the node, unless an earlier process has.
func (s *step) runOnce(ctx context.Context, after []*Node) (err error) {
	digest := sha256.New()
	_, _ = fmt.Fprintf(digest, "%s %s %s", s.node.ID, s.node.Kind, s.node.Input)
	if s.node.Kind == Agent || s.node.Delivers {
		_, _ = fmt.Fprintf(digest, " %q", s.plan.Objective)
	}
	for _, n := range after {
		_, _ = fmt.Fprintf(digest, " %s %s", s.steps[n].key, s.steps[n].result.Digest)
	}
	s.key = hex.EncodeToString(digest.Sum(nil))
	start := time.Now()
	defer func() {
		if s.report.Seconds, s.report.Artifact = time.Since(start).Seconds(), s.result.ID; err != nil {
			s.say("%s: failed: %v", s.node.ID, err)
		} else {
			s.say("%s: %s", s.node.ID, s.report.Outcome)
		}
	}()
	if s.node.Kind != Anycast { // which only waits
		s.slots <- struct{}{}
		defer func() { <-s.slots }()
		start = time.Now()
	}
	var found bool
	s.report.Outcome = "kept"
	if s.result, found, err = s.checkpoint(ctx, s.key); found && !s.fileIsMissing() || cmp.Or(err, ctx.Err()) != nil {
		return cmp.Or(err, ctx.Err())
	}
	s.say("%s: started", s.node.ID)
	kind, _ := kinds.Find(s.node.Kind)
	result, err := kind.Run(ctx, s, s.node.Input)
	if err != nil {
		if s.node.Kind == Execute && result.Text != "" {
			s.result, _ = s.sidecar.Artifacts.Put(ctx, s.node.ID, strings.NewReader(result.Text)) // the error has its last lines
		}
		return err
	}
	s.report.Outcome = "done"
	if s.result, err = s.saveCheckpoint(ctx, s.key, s.node.ID, result.Text); err == nil && s.stored != nil {
		s.stored()
	}
	return err
}

// fileIsMissing reports whether a finished node's file is missing, as it is when a run goes on in another folder.
func (s *step) fileIsMissing() bool {
	if s.node.Kind != Write {
		return false
	}
	var args struct{ File string }
	_ = json.Unmarshal(s.node.Input, &args) // Load has checked it
	_, err := os.Lstat(filepath.Join(s.Dir, args.File))
	return err != nil
}

func (s *step) textOf(ctx context.Context, n *Node) (string, error) {
	return s.sidecar.Artifacts.Text(ctx, s.steps[n].result.ID, message.MaxArtifact)
}

// Resolve implements tools.Resolver.
func (s *step) Resolve(ctx context.Context, ref tools.Reference, limit int) (string, error) {
	if ref.Artifact == "" {
		return s.deliverable(ctx, limit)
	}
	// Load has checked that it is there.
	text, err := s.textOf(ctx, s.node.Needs[slices.Index(IDs(s.node.Needs), ref.Artifact)])
	if err == nil && strings.TrimSpace(text) == "" {
		err = message.NotFound.Errorf("node %s produced nothing", ref.Artifact)
	}
	return text, err
}

func (s *step) deliverable(ctx context.Context, limit int) (string, error) {
	var doc strings.Builder
	fmt.Fprintf(&doc, "# %s\n", cmp.Or(strings.TrimSpace(s.plan.Objective), "Results"))
	for _, n := range s.plan.Sources() {
		text, err := s.textOf(ctx, n)
		if err != nil || doc.Len() > limit {
			return doc.String(), err
		}
		fmt.Fprintf(&doc, "\n## %s\n\n%s\n", n.ID, strings.TrimRight(text, "\n"))
	}
	return doc.String(), nil
}
