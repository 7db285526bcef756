package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/meshmail/meshmail/executor/internal/proc"
)

// Run runs one task.
func (e Executor) Run(ctx context.Context, r Request) (Result, error) {
	name, err := e.Choose(r)
	if err != nil {
		return Result{CLI: r.CLI}, err
	}
	r.CLI, r.Tools, r.Timeout = name, cmp.Or(r.Tools, None), cmp.Or(r.Timeout, DefaultTimeout)
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()

	cli := contractOf(name)
	out, err := cli.run(ctx, &call{Request: r, spec: proc.Spec{
		Argv: []string{e.find(name)}, Env: e.childEnv(r.Depth), Dir: r.Dir, Stdin: prompt(r),
	}})
	said := cli.parse(out)
	result := Result{CLI: name, Usage: said.Usage}
	switch {
	case err != nil:
		return result, interrupted(ctx, r, err)
	case out.Status != 0 || said.complaint != "":
		return result, failure(name, cmp.Or(said.complaint, string(out.Stderr)), said.status, out.Status)
	case r.Tools == None && strings.TrimSpace(said.text) == "":
		return result, fmt.Errorf("%w: %s gave an empty answer", ErrWorkFailed, name)
	case r.Tools == None && imitatesTools(said.text):
		return result, fmt.Errorf("%w: %s has no tools and only pretended to use some: allow tools, or put what it needs in the task", ErrWorkFailed, name)
	}
	result.Text = said.text
	return result, nil
}

func (cli *contract) run(ctx context.Context, c *call) (proc.Output, error) {
	defer func() { _ = os.RemoveAll(c.scratch) }()
	if err := cli.prepare(ctx, c); err != nil {
		return proc.Output{}, err
	}
	if cli.retrying != nil {
		c.spec.Watch = func(line []byte, stderr bool) error {
			if final, err := classify(cli.name, cli.retrying(line, stderr)); final {
				return typedError{err}
			}
			return nil
		}
	}
	return proc.Run(ctx, c.spec)
}

// typedError holds an error that is already one of Run's.
type typedError struct{ error }

// interrupted is the error for a CLI that we ended or could not start.
func interrupted(ctx context.Context, r Request, err error) error {
	if typed, ok := errors.AsType[typedError](err); ok {
		return typed.error
	}
	switch {
	case errors.Is(err, proc.ErrTooLarge):
		return fmt.Errorf("%w: %s printed more than %d MiB", ErrOutputTooLarge, r.CLI, proc.DefaultMaxOutput>>20)
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return fmt.Errorf("%w: %s did not finish in time (its limit is %s)", ErrTimedOut, r.CLI, r.Timeout)
	case ctx.Err() != nil:
		return fmt.Errorf("%w: %s was stopped", ErrCancelled, r.CLI)
	}
	return fmt.Errorf("%w: %s could not be started: %w", ErrUnavailable, r.CLI, err)
}

// RunInTurn is Run, but a request that may write first waits until no other does in its folder.
func (e Executor) RunInTurn(ctx context.Context, req Request) (Result, error) {
	if req.Tools.Writes() {
		lock := flock.New(cmp.Or(req.Dir, "."), flock.SetFlag(os.O_RDONLY))
		defer func() { _ = lock.Close() }()
		if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); ctx.Err() != nil {
			return Result{}, ErrCancelled
		} else if err != nil {
			return Result{}, fmt.Errorf("%w: %w", ErrUnavailable, err)
		}
	}
	return e.Run(ctx, req)
}
