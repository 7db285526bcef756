//go:build hosts

package hosts_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshmail/meshmail/sidecar/hosts/hosttest"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

const inherited = "before this conversation began"

func TestRealOneShotRunLeavesMailAlone(t *testing.T) {
	eachScene(t, func(s *scene) {
		s.m.Run("status", "--as", s.Name)
		id := s.ask(s.Name)
		s.Run(hosttest.Bin(s.Name), "mcp", "list")
		if s.Prompt("Hello."); len(s.Requests()) != 1 || s.Saw("mesh_inbox to read") {
			s.t.Error("the run was told of mail")
		}
		lacks(s.t, s.roster(), s.Name+"-")
		if s.Prompt("Check mail."); !s.Saw("No unread") {
			s.t.Error("the run had no empty inbox of its own")
		}
		s.unread(id)
		s.await("the run leaves the roster", func() bool {
			s.m.StartMCP("other").Close() // which tidies up after a server that its host killed
			return !strings.Contains(s.roster(), s.Name+"-")
		})
	})
}

func TestRealWorktreesReopenedInTheOtherOrder(t *testing.T) {
	eachScene(t, func(s *scene) {
		s.Run("/bin/sh", "-c", "git init -q && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m a && git worktree add -q wt-a && git worktree add -q wt-b")
		top, a, b := s.Dir, s.Name+"-wt-a", s.Name+"-wt-b"
		open := func(name string) *hosttest.Window {
			s.Dir = filepath.Join(top, strings.TrimPrefix(name, s.Name+"-"))
			return s.open(name)
		}
		for _, w := range []*hosttest.Window{open(a), open(b)} {
			w.Quit()
		}
		old := s.ask(a)
		s.awaitStatus(a, "offline")
		s.awaitStatus(b, "offline")

		inB, inA := open(b), open(a)
		s.prompt(inB, "b")
		s.awaitIdle(inB, b)
		s.reaches(inB, s.ask(b), b, "b")
		s.unread(old)
		s.prompt(inA, "a")
		s.answered(old, a, "a")
		mt.Contains(s.t, s.heard("a")[0], inherited)
	})
}

func TestRealWindowsGetTheirOwnNames(t *testing.T) {
	eachScene(t, func(s *scene) {
		first, name := s.open(s.Name), s.Name+"-2"
		s.prompt(first, "first")
		s.awaitIdle(first, s.Name)
		second := s.Open()
		s.prompt(second, "second")
		s.awaitIdle(second, name)
		s.reaches(second, s.ask(name), name, "second")
		if len(s.heard("first")) > 1 {
			s.t.Error("the first window was woken")
		}
	})
}

func TestRealMailFollowsTheWindowsConversation(t *testing.T) {
	eachScene(t, func(s *scene) {
		// The window gets the second name, so that resuming it with the first one free shows whose name it takes.
		other, name := s.m.Start(s.Name), s.Name+"-2"
		w := s.open(name)
		s.prompt(w, "first")
		s.awaitIdle(w, name)

		s.t.Log("a compacted conversation is the same one")
		w.Compact()
		s.reaches(w, s.ask(name), name, "first")

		s.t.Log("a cleared conversation is not woken by what the one before it left unread")
		s.ignoreNotices(true)
		before, old := len(s.Requests()), s.ask(name)
		if s.Wakes {
			s.await("it is woken", func() bool { return len(s.Requests()) > before })
			s.awaitIdle(w, name)
		}
		s.leave(w, s.Clear, "first")
		s.ignoreNotices(false)
		s.unread(old)
		s.prompt(w, "cleared")
		s.answered(old, name, "cleared")
		mt.Contains(s.t, s.heard("cleared")[0], inherited)
		s.awaitIdle(w, name)

		s.t.Log("a new conversation gets the mail, and the one that left the screen does not")
		s.leave(w, s.New, "cleared")
		id := s.ask(name)
		if s.Wakes {
			s.reaches(w, id, name, noTopic)
			s.prompt(w, "new")
		} else {
			s.prompt(w, "new")
			s.answered(id, name, "new")
		}
		s.awaitIdle(w, name)

		s.t.Log("a conversation that was quit reads nothing")
		w.Quit()
		id = s.ask(name)
		s.awaitStatus(name, "offline")
		s.unread(id)

		s.t.Log("resumed, it has its name and its mail")
		other.Process.Stop()
		w = s.Open(s.Resume...)
		if !s.Wakes {
			s.prompt(w, "new")
		}
		s.answered(id, name, "new")
		if s.told("new", inherited) {
			s.t.Error("it was taken for a new conversation")
		}
	})
}
