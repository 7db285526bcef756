package hosts_test

import (
	"testing"

	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestGivenNameFollowsTheTerminal(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	m.Dir, m.More = t.TempDir(), []string{"MESHMAIL_AGENT=carol"}
	startTerminal(t, m.Dir)
	has := func(host *mt.MCP) func() bool {
		return func() bool { return m.Home.HolderPID(mt.Space, "carol") == host.Cmd.Process.Pid }
	}
	old := m.StartMCP("codex-mcp-client")
	report(m, "codex", "UserPromptSubmit", "old", "")
	next := m.StartMCP("codex-mcp-client")
	report(m, "codex", "UserPromptSubmit", "new", "")
	mt.Eventually(t, "the new thread has the name", has(next))
	report(m, "codex", "UserPromptSubmit", "old", "")
	mt.Eventually(t, "the resumed thread has it back", has(old))
}

func TestSubagentTakesNothingOfAGivenName(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	alice := m.Start("alice")
	m.Dir, m.More = t.TempDir(), []string{"MESHMAIL_AGENT=carol", "MESHMAIL_ROLE=reviewer"}
	parent := m.StartMCP("codex-mcp-client")
	id := alice.DM("carol", "for the parent")
	child := m.StartMCP("codex-mcp-client")
	child.Request("tools/call", client.Args{"name": "mesh_inbox", "_meta": client.Args{
		"threadId": "child", "x-codex-turn-metadata": client.Args{"thread_source": "subagent"},
	}})
	mt.Contains(t, child.Line(), "No unread")
	var roster struct {
		Agents []struct {
			Name  string
			Roles []string
		}
	}
	mt.Contains(t, alice.Call("mesh_roster", nil, &roster), "codex-run-", "carol, role reviewer")
	for _, agent := range roster.Agents {
		if agent.Name != "carol" && len(agent.Roles) > 0 {
			t.Errorf("%s has the roles %q", agent.Name, agent.Roles)
		}
	}
	mt.Contains(t, parent.Call("mesh_inbox", nil), id)
}

func TestNewThreadKeepsItsWindowsNumber(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	other := m.StartMCP("codex-mcp-client")
	report(m, "codex", "UserPromptSubmit", "other", "")
	m.Dir = t.TempDir()
	startTerminal(t, m.Dir)
	m.StartMCP("codex-mcp-client")
	mt.Contains(t, report(m, "codex", "UserPromptSubmit", "old", ""), "You are codex-2 in")
	other.Close()
	next := m.StartMCP("codex-mcp-client")
	report(m, "codex", "UserPromptSubmit", "new", "")
	mt.Eventually(t, "the new thread is codex-2", func() bool { return m.Home.HolderPID(mt.Space, "codex-2") == next.Cmd.Process.Pid })
}
