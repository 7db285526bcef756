package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar"
	"github.com/meshmail/meshmail/sidecar/client"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

func demoCommand(s *settings) *cobra.Command {
	return &cobra.Command{
		Use: "demo", Short: "Watch real sidecars exchange mail, in a throwaway home", Args: takes(0, 0), Example: "  meshmail demo",
		RunE: s.action(func(cmd *cobra.Command, _ []string) error {
			home, err := os.MkdirTemp("", "meshmail-demo-")
			if err != nil {
				return err
			}
			d := &demo{ctx: cmd.Context(), out: cmd.OutOrStdout(), program: s.Program, home: sidecar.Home(home)}
			for _, scene := range []func() error{d.mailBeforeReplay, d.anycast, d.kill} {
				if err = scene(); err != nil {
					break
				}
			}
			for _, p := range d.processes {
				p.Stop()
			}
			_, stopErr := d.home.Broker(s.Program).Stop(context.WithoutCancel(d.ctx))
			if err = errors.Join(err, stopErr, os.RemoveAll(home)); err == nil {
				d.say("\nNothing was lost. Next, try: meshmail --help")
			}
			return err
		}),
	}
}

// demo checks each thing that it says, and fails if it is not so.
type demo struct {
	ctx        context.Context
	out        io.Writer
	program    string
	home       sidecar.Home
	processes  []*client.Process
	alice, bob *client.Process
}

func (d *demo) say(format string, args ...any) { _, _ = fmt.Fprintf(d.out, format+"\n", args...) }

// quote shows the first lines and the last of an answer.
func (d *demo) quote(text string) {
	lines := strings.Split(text, "\n")
	if len(lines) > 8 {
		lines = append(lines[:6], "…", lines[len(lines)-1])
	}
	for _, line := range lines {
		d.say("   | %.100s", line)
	}
}

func (d *demo) start(name string, flags ...string) (*client.Process, error) {
	cmd := exec.CommandContext(d.ctx, d.program, append([]string{"sidecar", "--home", string(d.home), "--space", "demo", "--as", name}, flags...)...)
	cmd.Env = []string{} // the user's MESHMAIL_ settings must not steer it
	p, err := client.Start(d.ctx, cmd)
	if err == nil {
		d.processes = append(d.processes, p)
		d.say("   %s's sidecar is process %d.", name, cmd.Process.Pid)
	}
	return p, err
}

func (d *demo) mailBeforeReplay() (err error) {
	const posts = 200
	d.say("1. Mail comes before replay.")
	if d.alice, err = d.start("alice", "--join", "builds"); err != nil {
		return err
	}
	for i := range posts {
		if _, err := d.alice.Post(d.ctx, "builds", fmt.Sprintf("Build %d: %s", i+1, strings.Repeat("ok ", 700))); err != nil {
			return err
		}
	}
	if d.bob, err = d.start("bob"); err != nil {
		return err
	}
	if _, err := d.bob.Call(d.ctx, "mesh_join", client.Args{"channel": "builds", "replay": posts}); err != nil {
		return err
	}
	id, err := d.alice.DM(d.ctx, "bob", "Production is down. Can you look?")
	if err != nil {
		return err
	}
	d.say("   bob joins #builds and asks for its %d earlier posts. Then alice writes to bob, who reads:", posts)
	var ids []string
	reads, largest := 0, 0
	for held := 1; held > 0; reads++ {
		answer, err := d.bob.Read(d.ctx, protocol.Read{})
		if err != nil {
			return err
		}
		if reads == 0 {
			d.quote(answer.Text)
		}
		acked, err := d.bob.Ack(d.ctx, message.IDs(answer.Shown)...)
		if err != nil {
			return err
		}
		ids, held, largest = append(ids, acked...), answer.Held, max(largest, len(answer.Text))
	}
	if len(ids) != posts+1 || ids[0] != id || largest > message.DefaultBudget {
		return fmt.Errorf("bob got %d messages, with the mail at place %d, in answers of up to %d bytes", len(ids), slices.Index(ids, id)+1, largest)
	}
	d.say("   The direct message came first. All %d posts followed in %d answers, the largest %d bytes.", posts, reads, largest)
	return nil
}

func (d *demo) anycast() error {
	d.say("\n2. One of two workers takes an anycast request.")
	names := []string{"carol", "dave"}
	workers := make([]*client.Process, len(names))
	for i, name := range names {
		var err error
		if workers[i], err = d.start(name, "--role", "reviewer"); err != nil {
			return err
		}
	}
	id, err := d.alice.Anycast(d.ctx, "reviewer", "Please review the rollback.")
	if err != nil {
		return err
	}
	answers, errs := make([]protocol.ReadResult, len(workers)), make([]error, len(workers))
	var reading sync.WaitGroup
	for i, w := range workers {
		reading.Go(func() { answers[i], errs[i] = w.Read(d.ctx, protocol.Read{}) })
	}
	reading.Wait()
	if n := len(answers[0].Shown) + len(answers[1].Shown); n != 1 {
		return errors.Join(append(errs, fmt.Errorf("%d workers took the request", n))...)
	}
	for i, answer := range answers {
		d.say("   alice has asked role reviewer. %s reads:", names[i])
		if d.quote(answer.Text); len(answer.Shown) > 0 {
			if _, err := workers[i].Reply(d.ctx, id, "Looks right. Ship it."); err != nil {
				return err
			}
		}
	}
	reply, err := d.alice.Read(d.ctx, protocol.Read{ReplyTo: id})
	if len(reply.Shown) != 1 {
		return errors.Join(err, errors.New("alice got no reply"))
	}
	d.say("   alice gets one reply:")
	d.quote(reply.Text)
	return nil
}

func (d *demo) kill() error {
	d.say("\n3. A reader that dies before it confirms gets its mail again.")
	id, err := d.alice.DM(d.ctx, "bob", "The fix is on the release branch.")
	if err != nil {
		return err
	}
	before, err := d.bob.Read(d.ctx, protocol.Read{})
	if err != nil {
		return err
	}
	d.say("   bob reads, and its sidecar is killed with SIGKILL before it confirms:")
	d.quote(before.Text)
	d.bob.Kill()
	if d.bob, err = d.start("bob"); err != nil {
		return err
	}
	after, err := d.bob.Read(d.ctx, protocol.Read{})
	if len(after.Shown) != 1 || after.Shown[0].ID != id || !after.Shown[0].Redelivered {
		return errors.Join(err, errors.New("the mail did not come back"))
	}
	d.say("   It reads again, and gets the same id:")
	d.quote(after.Text)
	return nil
}
