package hosts_test

import (
	"strings"
	"testing"

	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestCodexThreadReplacedRightAfterItsTurnIsNotWoken(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	m.Dir = t.TempDir()
	alice := m.Start("alice")
	startTerminal(t, m.Dir)
	m.StartMCP("codex-mcp-client")
	report(m, "codex", "UserPromptSubmit", "old", "")
	report(m, "codex", "Stop", "old", "")
	m.StartMCP("codex-mcp-client")
	id := alice.DM("codex", "x")
	mt.Eventually(t, "the name is given up", func() bool { return strings.Contains(alice.Call("mesh_roster", nil, nil), "codex: offline") })
	mt.Contains(t, m.Run("inbox", "--as", "codex"), id)
}
