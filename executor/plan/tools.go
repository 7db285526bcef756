package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/meshmail/meshmail/executor/cli"
	"github.com/meshmail/meshmail/executor/internal/proc"
	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/tools"
)

type writeArgs struct {
	File    string `json:"file"`
	Content string `json:"content" ref:"67108864"`
}

func (a writeArgs) Validate() error {
	if !filepath.IsLocal(a.File) || strings.HasSuffix(a.File, "/") || filepath.Clean(a.File) == "." {
		return message.Invalid.Errorf(`"file" must be a file's path inside the working folder`)
	}
	return nil
}

func (s *step) write(_ context.Context, args writeArgs) (tools.Result, error) {
	root, err := os.OpenRoot(s.Dir)
	if err != nil {
		return tools.Result{}, err
	}
	defer func() { _ = root.Close() }()
	if err = root.MkdirAll(filepath.Dir(args.File), 0o777); err == nil {
		err = renameio.WriteFile(args.File, []byte(args.Content), 0o666, renameio.WithRoot(root))
	}
	return tools.Result{Text: fmt.Sprintf("Wrote %d bytes to %s.", len(args.Content), args.File)}, err
}

// Deadline is an optional timeout such as 90s.
type Deadline struct {
	Timeout string `json:"timeout,omitempty"`
}

// Duration returns the deadline, or the default.
func (t Deadline) Duration() time.Duration {
	d, _ := time.ParseDuration(t.Timeout)
	return cmp.Or(d, cli.DefaultTimeout)
}

// Validate checks the deadline.
func (t Deadline) Validate() error {
	if d, _ := time.ParseDuration(t.Timeout); t.Timeout != "" && d <= 0 {
		return message.Invalid.Errorf(`"timeout" must be a time such as 90s or 10m`)
	}
	return nil
}

// No field here takes references: a model's output inside a command is injection.
type executeArgs struct {
	Argv []string `json:"argv"`
	Deadline
}

func (a executeArgs) Validate() error {
	if len(a.Argv) == 0 {
		return message.Invalid.Errorf(`"argv" must name a program`)
	}
	return a.Deadline.Validate()
}

func (s *step) execute(ctx context.Context, args executeArgs) (tools.Result, error) {
	spec := proc.Spec{Argv: args.Argv, Dir: s.Dir, Timeout: args.Duration()}
	for _, name := range []string{"PATH", "HOME", "LANG", "TMPDIR"} {
		if value, ok := os.LookupEnv(name); ok {
			spec.Env = append(spec.Env, name+"="+value)
		}
	}
	spec.Env = append(spec.Env, fmt.Sprint(cli.DepthVariable, "=", cli.Depth()))
	out, err := proc.Run(ctx, spec)
	text := string(out.Stdout) + string(out.Stderr)
	if err == nil && out.Status != 0 {
		err = fmt.Errorf("%s ended with status %d: %s", args.Argv[0], out.Status, strings.TrimSpace(text[framing.Tail(text, 5, 500):]))
	}
	if errors.Is(err, proc.ErrTimedOut) {
		err = fmt.Errorf("%s %w after %s", args.Argv[0], err, spec.Timeout)
	}
	return tools.Result{Text: text}, err
}
