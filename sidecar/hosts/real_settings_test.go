//go:build hosts

package hosts_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	mt "github.com/meshmail/meshmail/mesh/meshtest"
	"github.com/meshmail/meshmail/sidecar/hosts/hosttest"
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
	const claude, codex = "../work/.claude/settings.json", "../work/.codex/config.toml"
	for _, c := range []struct{ host, file, text, says string }{
		{"claude", claude, `{"permissions": {"deny": ["mcp__*"]}}`, "permissions.deny"},
		{"codex", codex, "features.codex_hooks = false", "features.codex_hooks"},
		{"opencode", "../work/opencode.json", `{"permission": "deny"}`, ""},
		{"opencode", "../work/opencode.json", `{"tools": {"meshmail*": false}}`, "tools has"},
	} {
		eachHost(t, []string{c.host}, func(t *testing.T, m *mt.Mesh, alice *mt.Agent, h *hosttest.Host) {
			h.Write(c.file, c.text)
			report, _ := h.Command(mt.Binary(t), "doctor", "--home", string(m.Home)).Output()
			if mt.Contains(t, string(report), c.says); c.says == "" {
				lacks(t, string(report), "cannot read mail")
			}
			alice.DM(h.Name, "Question: size")
			h.Env = append(h.Env, "MESHMAIL_AGENT="+h.Name)
			if h.Prompt("Hello."); h.Saw("Question: size") != (c.says == "") {
				t.Errorf("with %s, mail was read: %v", c.text, c.says != "")
			}
		})
	}
}
