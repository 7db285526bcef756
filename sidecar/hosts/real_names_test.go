//go:build hosts

package hosts_test

import (
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	mt "github.com/meshmail/meshmail/mesh/meshtest"
	"github.com/meshmail/meshmail/sidecar/hosts/hosttest"
)

func TestRealOneShotRunLeavesMailAlone(t *testing.T) {
	eachHost(t, hosttest.Names, func(t *testing.T, m *mt.Mesh, alice *mt.Agent, h *hosttest.Host) {
		alice.DM(h.Name, "Question: size")
		h.Run(hosttest.Bin(h.Name), "mcp", "list")
		if h.Prompt("Hello."); len(h.Requests()) != 1 || h.Saw("mesh_inbox to read") {
			t.Error("the run was told of mail")
		}
		lacks(t, alice.Call("mesh_roster", nil, nil), h.Name+"-")
		if h.Prompt("Check mail."); !h.Saw("No unread") {
			t.Error("the run had no empty inbox of its own")
		}
		mt.Contains(t, alice.Call("mesh_receipts", nil, nil), ": stored")
		m.StartMCP("other").Close() // which tidies up after a server that its host killed
		lacks(t, alice.Call("mesh_roster", nil, nil), h.Name+"-")
	})
}

func TestRealWorktreesReopenedInTheOtherOrder(t *testing.T) {
	eachHost(t, []string{"claude"}, func(t *testing.T, _ *mt.Mesh, alice *mt.Agent, h *hosttest.Host) {
		h.Run("/bin/sh", "-c", "git init -q && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m a && git worktree add -q wt-a && git worktree add -q wt-b")
		top := h.Dir
		openIn := func(folder string) *hosttest.Window {
			h.Dir = filepath.Join(top, folder)
			w := h.Open()
			awaitStatus(alice, h.Name+"-"+folder+": ")
			mt.Eventually(t, "it is online", func() bool { return !strings.Contains(alice.Call("mesh_roster", nil, nil), folder+": offline") })
			return w
		}
		for _, folder := range []string{"wt-a", "wt-b"} {
			openIn(folder).Command("/exit")
			awaitStatus(alice, h.Name+"-"+folder+": offline")
		}
		alice.DM(h.Name+"-wt-a", "Question: old")
		openIn("wt-b")
		w := openIn("wt-a")
		alice.DM(h.Name+"-wt-b", "Question: who")
		mt.Equal(t, []string{alice.Next().From}, []string{h.Name + "-wt-b"})
		if h.Saw("Question: old") {
			t.Fatal("a new conversation was woken by older mail")
		}
		w.Type("Hello.")
		mt.Equal(t, []string{alice.Next().From}, []string{h.Name + "-wt-a"})
		if !h.Saw("before this conversation began") {
			t.Error("it was not told the mail's age")
		}
	})
}

func TestRealSubagentLeavesMailToItsParent(t *testing.T) {
	t.Run("claude", func(t *testing.T) {
		m, usual := mt.New(t), correspondent()
		var mailed atomic.Bool
		h := hosttest.New(t, "claude", func(r hosttest.Request) hosttest.Step {
			switch child := !strings.Contains(r.All, "Delegate."); {
			case child && !mailed.Swap(true):
				m.Run("dm", "claude", "Question: who", "--as", "alice")
				return hosttest.Step{Tool: "mesh_inbox"}
			case child:
				return hosttest.Step{Text: "The child is done."}
			case strings.Contains(r.News, "Delegate."):
				return hosttest.Step{Own: "Agent", Args: map[string]any{"description": "look", "prompt": "Look.", "subagent_type": "general-purpose"}}
			}
			return usual(r)
		})
		alice := m.Start("alice")
		h.Connect(m)
		open(alice, h).Type("Delegate.")
		mt.Equal(t, []string{alice.Next().Text}, []string{"Answer: who"})
		if slices.ContainsFunc(h.Requests(), func(r hosttest.Request) bool {
			return !strings.Contains(r.All, "Delegate.") && strings.Contains(r.News, "mesh_inbox to read")
		}) {
			t.Error("the subagent was given a notice")
		}
	})
}

func TestRealShellActsAsTheAgent(t *testing.T) {
	t.Run("claude", func(t *testing.T) {
		m := mt.New(t)
		h := hosttest.New(t, "claude", func(r hosttest.Request) hosttest.Step {
			if strings.Contains(r.News, "Use the shell.") {
				return hosttest.Step{Own: "Bash", Args: map[string]any{"command": mt.Binary(t) + " dm alice hello --home " + string(m.Home)}}
			}
			return hosttest.Step{Text: "Done."}
		})
		alice := m.Start("alice")
		h.Connect(m)
		h.Open("--allowedTools", "Bash").Type("Use the shell.")
		mt.Equal(t, []string{alice.Next().From}, []string{"claude"})
	})
}
