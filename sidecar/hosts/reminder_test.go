package hosts_test

import (
	"strings"
	"testing"

	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestTurnThatDiesLeavesOneReminder(t *testing.T) {
	window := func(m *mt.Mesh) string {
		host := m.StartMCP("claude-code")
		defer host.Close()
		return host.Call("mesh_inbox", nil)
	}
	command := func(m *mt.Mesh) string { return m.Run("inbox", "--as", "claude") }
	for name, c := range map[string]struct {
		finished, killed bool
		next             func(*mt.Mesh) string
	}{
		"host dies":                    {next: window},
		"sidecar killed":               {killed: true, next: window},
		"sidecar killed, then inbox":   {killed: true, next: command},
		"killed after a finished turn": {finished: true, killed: true, next: window},
	} {
		t.Run(name, func(t *testing.T) {
			m, alice, host := claudeWindow(t)
			report(m, "claude", "UserPromptSubmit", "c", "")
			id := alice.DM("claude", "x")
			host.Call("mesh_inbox", nil)
			host.Call("mesh_roster", nil)
			if c.finished {
				report(m, "claude", "Stop", "c", "")
			}
			if c.killed {
				mt.Must(t, host.Cmd.Process.Kill())
			}
			host.Close()
			if text := c.next(m); strings.Contains(text, "by its id: "+id) == c.finished {
				t.Fatalf("the next read gave: %s", text)
			}
			mt.Equal(t, []string{window(m)}, []string{"No unread messages."})
		})
	}
}
