//go:build hosts && linux

package hosts_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	mt "github.com/meshmail/meshmail/mesh/meshtest"
	"github.com/meshmail/meshmail/sidecar/hosts/hosttest"
)

// openWith opens a window that alone is given the variables.
func openWith(h *hosttest.Host, variables ...string) *hosttest.Window {
	plain := h.Env
	defer func() { h.Env = plain }()
	h.Env = slices.Concat(plain, variables)
	return h.Open()
}

func appendToConfig(h *hosttest.Host, text string) {
	config, err := os.ReadFile(filepath.Join(h.Home, ".codex", "config.toml"))
	mt.Must(h.T, err)
	h.Write(".codex/config.toml", string(config)+"\n"+text)
}

// asks has the agent's window woken by a question, and checks that the answer is the agent's.
func asks(alice *mt.Agent, agent string, w *hosttest.Window, word string) {
	alice.T.Helper()
	alice.DM(agent, "Question: "+word)
	mt.Equal(alice.T, []string{alice.Next().From}, []string{agent})
	mt.Eventually(alice.T, "the window of "+agent+" shows the mail", func() bool { return strings.Contains(w.Screen(), "Question: "+word) })
	awaitStatus(alice, agent+": idle")
}

func TestRealDaemonGivesEachWindowItsOwnVariables(t *testing.T) {
	t.Run("codex", func(t *testing.T) {
		m, usual := mt.New(t), correspondent()
		h := hosttest.New(t, "codex", func(r hosttest.Request) hosttest.Step {
			if strings.Contains(r.News, "Use the shell.") {
				return hosttest.Step{Own: "exec_command", Args: map[string]any{"cmd": mt.Binary(t) + " dm alice hello --home " + string(m.Home)}}
			}
			return usual(r)
		})
		alice := m.Start("alice")
		h.Connect(m)
		h.Write("../work/.codex/config.toml", `sandbox_mode = "danger-full-access"`)

		carol := openWith(h, "MESHMAIL_AGENT=carol") // which starts the daemon
		dave, plain := openWith(h, "MESHMAIL_AGENT=dave", "MESHMAIL_ROLE=reviewer"), h.Open()
		for _, row := range []string{"\ncarol: ", "\ndave, role reviewer: ", "\ncodex: "} {
			awaitStatus(alice, row)
		}
		asks(alice, "carol", carol, "one")
		asks(alice, "codex", plain, "two")
		dave.Type("Use the shell.")
		mt.Equal(t, []string{alice.Next().From}, []string{"dave"})

		second := openWith(h, "MESHMAIL_AGENT=carol")
		mt.Eventually(t, "the fourth window has a warning", func() bool { return hasWarning(m) })
		second.Type("Hello.")
		mt.Eventually(t, "it says why it has no name", func() bool { return strings.Contains(second.Screen(), "the name carol") })
	})
}

// hasWarning reports whether a window's record has one, which a hook on a busy machine may not wait for.
func hasWarning(m *mt.Mesh) bool {
	records, _ := filepath.Glob(m.Home.Path("hosts", "windows", "*", "*"))
	return slices.ContainsFunc(records, func(path string) bool {
		text, _ := os.ReadFile(path)
		return strings.Contains(string(text), `"warning"`)
	})
}

func TestRealDaemonThatNamesNoWindowIsReported(t *testing.T) {
	eachHost(t, []string{"codex"}, func(t *testing.T, m *mt.Mesh, alice *mt.Agent, h *hosttest.Host) {
		appendToConfig(h, "[mcp_servers.codex_tui]\ncommand = 'true'\nenabled = false\n") // in place of the terminal's own
		w := openWith(h, "MESHMAIL_AGENT=carol")
		mt.Eventually(t, "the window has a warning", func() bool { return hasWarning(m) })
		w.Type("Hello.")
		mt.Eventually(t, "the warning is on screen", func() bool { return strings.Contains(w.Screen(), "MESHMAIL_AGENT and its like are not used") })
		lacks(t, alice.Call("mesh_roster", nil, nil), "carol")
	})
}

func TestRealWakeNeedsNoProgramOnPathAndOutlastsAnUpgrade(t *testing.T) {
	eachHost(t, []string{"codex"}, func(t *testing.T, _ *mt.Mesh, alice *mt.Agent, h *hosttest.Host) {
		for i, variable := range h.Env {
			h.Env[i] = strings.Replace(variable, hosttest.Bin("")+":", "", 1)
		}
		w := open(alice, h)
		programs, _ := filepath.Glob(filepath.Join(h.Home, ".codex", "packages", "*", "releases", "*", "bin", "codex"))
		if len(programs) != 1 {
			t.Fatalf("the daemon runs from one of %q", programs)
		}
		mt.Must(t, os.Remove(programs[0]))
		asks(alice, "codex", w, "who")
	})
}
