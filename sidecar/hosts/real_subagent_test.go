//go:build hosts

package hosts_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/hosts/hosttest"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestRealShellAndSubagentsLeaveMailToTheAgent(t *testing.T) {
	eachScene(t, func(s *scene) {
		s.Env = append(s.Env, "MESHMAIL_HOME="+string(s.m.Home))
		w := s.open(s.Name, s.AllowShell...)
		s.shellActsAsTheAgent(w)
		s.subagentInTheForeground(w)
		if s.Background != nil {
			s.subagentInTheBackground(w)
		}
	})
}

func (s *scene) meshmail(args string) hosttest.Step { return s.Shell(mt.Binary(s.t) + " " + args) }

// hold has the model wait with a step until release is called.
func hold(step hosttest.Step) (held hosttest.Step, release func()) {
	gate := make(chan struct{})
	step.After = gate
	return step, func() { close(gate) }
}

func (s *scene) shellActsAsTheAgent(w *hosttest.Window) {
	read, release := hold(s.meshmail("inbox --ack"))
	s.plan("parent", s.meshmail("dm alice hello"), read)
	s.prompt(w, "parent")
	hello := s.received("the command's message comes", func(item message.Item) bool { return item.Text == "hello" })
	mt.Equal(s.t, []string{hello.From}, []string{s.Name})
	s.await("the command ends", func() bool { return len(s.heard("parent")) == 2 })
	id := s.alice.DM(s.Name, "For the shell.")
	release()
	s.await("the command shows the mail", func() bool { return s.told("parent", "For the shell.") })
	s.await("the receipt says read", func() bool { return strings.Contains(s.receipt(id), ": read") })
	s.awaitIdle(w, s.Name)
}

// delegate starts a subagent that tries every way to its parent's mail. It waits before its first step and its last.
func (s *scene) delegate(w *hosttest.Window, topic string, how func(string) []hosttest.Step) (work, finish func()) {
	first, start := hold(s.Shell("echo working"))
	last, finish := hold(s.Finish)
	last.Text = "Finished."
	steps := []hosttest.Step{first, s.meshmail("inbox --ack"), {Tool: "mesh_inbox"}, {Tool: "mesh_status", Args: map[string]any{"status": "blocked"}}, last}
	s.plan(topic, steps...)
	s.plan("parent", how(fmt.Sprintf("Work on Topic-%s.", topic))...)
	s.prompt(w, "parent")
	s.await("the subagent starts", func() bool { return len(s.heard(topic)) > 0 })
	return func() {
		start()
		s.await("the subagent has tried", func() bool { return len(s.heard(topic)) == len(steps) })
		heard := s.heard(topic)
		lacks(s.t, strings.Join(heard, "\n"), "mesh_inbox to read")
		lacks(s.t, s.roster(), "\n"+s.Name+": blocked")
		lacks(s.t, s.roster(), s.Name+"-2")
		if s.OwnName {
			mt.Contains(s.t, heard[2], "whose name is not known")
			mt.Contains(s.t, heard[3], "No unread")
		} else {
			mt.Contains(s.t, heard[2], "is for the main conversation")
			mt.Contains(s.t, heard[3], "is for the main conversation")
		}
	}, finish
}

func (s *scene) subagentInTheForeground(w *hosttest.Window) {
	work, finish := s.delegate(w, "foreground", s.Foreground)
	id := s.ask(s.Name)
	work()
	s.unread(id)
	finish()
	s.answered(id, s.Name, "parent")
	s.awaitIdle(w, s.Name)
}

func (s *scene) subagentInTheBackground(w *hosttest.Window) {
	work, finish := s.delegate(w, "background", s.Background)
	defer finish()
	s.awaitStatus(s.Name, "idle")

	// The parent leaves one message unread, so that it waits while the subagent works.
	s.ignoreNotices(true)
	before, waiting := len(s.heard("parent")), s.alice.DM(s.Name, "For the parent.")
	s.await("the parent is woken", func() bool { return len(s.heard("parent")) > before })
	s.awaitStatus(s.Name, "idle")
	work()
	s.unread(waiting)

	// The subagent's tool calls have not made its parent look busy.
	s.awaitStatus(s.Name, "idle")
	s.ignoreNotices(false)
	s.answered(s.ask(s.Name), s.Name, "parent")
	s.await("the receipt says read", func() bool { return strings.Contains(s.receipt(waiting), ": read") })
}
