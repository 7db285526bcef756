// Package proc runs a child, and leaves none of its descendants behind.
//
//	out, err := proc.Run(ctx, proc.Spec{Argv: []string{"make"}, Env: env, Timeout: time.Minute})
package proc

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"
)

// Spec is a child to run, with no shell.
type Spec struct {
	// Env is the whole environment: nothing is inherited.
	Argv, Env []string
	Dir       string
	Stdin     string
	// Timeout is none if zero.
	Timeout time.Duration
	// MaxOutput caps standard output and error together. It is DefaultMaxOutput if zero.
	MaxOutput int
	// Watch, if set, sees each whole line of output. Its error ends the child, and is Run's.
	Watch func(line []byte, stderr bool) error
}

// Output is what a child left.
type Output struct {
	Stdout, Stderr []byte
	Status         int
}

// Why a child was ended.
var (
	ErrTimedOut = errors.New("timed out")
	ErrTooLarge = errors.New("the output is too large")
)

// DefaultMaxOutput is 16 MiB.
const DefaultMaxOutput = 16 << 20

// Run waits for a child, and ends its descendants. A status other than 0 is no error.
// If ctx ends first, the error is its cause. The output so far comes with any error.
func Run(ctx context.Context, spec Spec) (Output, error) {
	if len(spec.Argv) == 0 {
		return Output{}, errors.New("there is no command to run")
	}
	if ctx.Err() != nil {
		return Output{}, context.Cause(ctx)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if spec.Timeout > 0 {
		defer time.AfterFunc(spec.Timeout, func() { stop(ErrTimedOut) }).Stop()
	}
	tree, err := newTree()
	if err != nil {
		return Output{}, err
	}
	defer tree.release()

	cmd := exec.Command(spec.Argv[0], spec.Argv[1:]...) //nolint:noctx // the tree ends it, with SIGTERM first
	cmd.Dir = spec.Dir
	tree.add(cmd, spec.Env)
	ours, err := start(cmd)
	defer closeAll(ours)
	if err != nil {
		return Output{}, err
	}
	go func() {
		_, _ = io.WriteString(ours[0], spec.Stdin) // a child need not read it
		_ = ours[0].Close()
	}()
	out := &capture{room: cmp.Or(spec.MaxOutput, DefaultMaxOutput), watch: spec.Watch, stop: stop}
	stdout, stderr := &stream{capture: out}, &stream{capture: out, stderr: true}
	exited := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() { _, _ = io.Copy(stdout, ours[1]) })
	running.Go(func() { _, _ = io.Copy(stderr, ours[2]) })
	running.Go(func() { _ = cmd.Wait(); close(exited) })
	quiet := make(chan struct{})
	go func() { running.Wait(); close(quiet) }()

	select {
	case <-exited:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	tree.end(quiet)
	_ = cmd.Process.Kill() // in case it left the group
	select {
	case <-quiet:
	case <-time.After(grace): // a process that we cannot find holds the pipes
		closeAll(ours)
		<-quiet
	}
	return Output{stdout.data, stderr.data, cmd.ProcessState.ExitCode()}, cmp.Or(err, out.err)
}

// start returns our ends of the child's input, output and error. With exec's own
// pipes, Wait would not tell of the child's exit while a descendant holds them.
func start(cmd *exec.Cmd) (ours []*os.File, err error) {
	var theirs []*os.File
	defer func() { closeAll(theirs) }()
	for fd := range 3 {
		our, their, err := os.Pipe()
		if err != nil {
			return ours, err
		}
		if fd == 0 {
			our, their = their, our
		}
		ours, theirs = append(ours, our), append(theirs, their)
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs[0], theirs[1], theirs[2]
	return ours, cmd.Start()
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
