package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/meshmail/meshmail/sidecar"
	"github.com/meshmail/meshmail/sidecar/client"
)

const space = "bench"

// rig is a throwaway home with its broker.
type rig struct {
	ctx      context.Context
	binary   string
	home     sidecar.Home
	names    int
	cleanups []func()
}

func newRig(ctx context.Context, binary string) *rig {
	r := &rig{ctx: ctx, binary: binary, home: sidecar.Home(must(os.MkdirTemp("", "meshmail-bench-")))}
	check(r.command("up").Run())
	return r
}

func (r *rig) close() {
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
	must(r.home.Broker(r.binary).Stop(context.Background()))
	check(os.RemoveAll(string(r.home)))
}

func (r *rig) later(cleanup func()) { r.cleanups = append(r.cleanups, cleanup) }

func (r *rig) name() string {
	r.names++
	return fmt.Sprint("agent-", r.names)
}

func (r *rig) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(r.ctx, r.binary, args...)
	cmd.Env, cmd.Stderr = []string{"MESHMAIL_HOME=" + string(r.home), "MESHMAIL_SPACE=" + space}, os.Stderr
	return cmd
}

func (r *rig) sidecar(name string, flags ...string) *client.Process {
	p := must(client.Start(r.ctx, r.command(append([]string{"sidecar", "--as", name}, flags...)...)))
	r.later(p.Stop)
	return p
}

// jetStream returns a new authenticated nats.go connection to the rig's broker.
func (r *rig) jetStream() jetstream.JetStream {
	op := must(sidecar.Operate(r.ctx, sidecar.Config{Home: r.home, Space: space, Program: r.binary}))
	r.later(op.Close)
	return op.Store.JetStream()
}

// fill sends n messages, many at a time.
func fill(n int, send func()) {
	var sending errgroup.Group
	sending.SetLimit(16)
	for range n {
		sending.Go(func() (err error) {
			defer func() {
				if failure := recover(); failure != nil {
					err = fmt.Errorf("%v", failure)
				}
			}()
			send()
			return nil
		})
	}
	check(sending.Wait())
}
