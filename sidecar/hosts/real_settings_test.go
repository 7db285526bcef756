//go:build hosts

package hosts_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshmail/meshmail/sidecar/hosts/hosttest"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestRealHostTrustIsSeenByDoctorAndGoesWithDisconnect(t *testing.T) {
	eachHost(t, []string{"codex"}, func(t *testing.T, m *mt.Mesh, _ *mt.Agent, h *hosttest.Host) {
		doctor := []string{"doctor", "--home", string(m.Home)}
		untrusted, _ := h.Command(mt.Binary(t), doctor...).Output()
		mt.Contains(t, string(untrusted), "not trusted")
		h.Open("--no-daemon")
		mt.Contains(t, h.Run(mt.Binary(t), doctor...), "ok      codex: its tools are registered")
		h.Run(mt.Binary(t), "disconnect", "codex")
		config, err := os.ReadFile(filepath.Join(h.Home, ".codex", "config.toml"))
		if mt.Must(t, err); strings.Contains(string(config), "hooks") || strings.Contains(string(config), "meshmail") {
			t.Fatalf("disconnect left:\n%s", config)
		}
	})
}

func TestRealHostPassesOnTheNameAndRole(t *testing.T) {
	eachHost(t, []string{"codex"}, func(t *testing.T, _ *mt.Mesh, alice *mt.Agent, h *hosttest.Host) {
		h.Env = append(h.Env, "MESHMAIL_AGENT=carol", "MESHMAIL_ROLE=reviewer")
		h.Prompt("Check mail.")
		mt.Contains(t, alice.Call("mesh_roster", nil, nil), "carol", "reviewer")
	})
}

func TestRealHostIsKeptFromMailByWhatDoctorReports(t *testing.T) {
	eachHost(t, []string{"claude", "codex", "opencode"}, func(t *testing.T, m *mt.Mesh, alice *mt.Agent, h *hosttest.Host) {
		c := map[string]struct{ file, text, says string }{
			"claude":   {".claude/settings.json", `{"permissions": {"deny": ["mcp__*"]}}`, "permissions.deny"},
			"codex":    {".codex/config.toml", "features.codex_hooks = false", "features.codex_hooks"},
			"opencode": {"opencode.json", `{"tools": {"meshmail*": false}}`, "tools has"},
		}[h.Name]
		h.Write("../work/"+c.file, c.text)
		report, _ := h.Command(mt.Binary(t), "doctor", "--home", string(m.Home)).Output()
		mt.Contains(t, string(report), c.says)
		alice.DM(h.Name, "Question: size")
		h.Env = append(h.Env, "MESHMAIL_AGENT="+h.Name)
		if h.Prompt("Hello."); h.Saw("Question: size") {
			t.Errorf("with %s, it read its mail", c.text)
		}
	})
}
