//go:build hosts && linux

package hosts_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/meshmail/meshmail/sidecar/hosts/hosttest"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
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
	mt.Equal(alice.T, []string{next(alice).From}, []string{agent})
	hosttest.Eventually(alice.T, "the window of "+agent+" shows the mail", func() bool { return w.Shows("Question: " + word) })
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
		mt.Equal(t, []string{next(alice).From}, []string{"dave"})

		second := openWith(h, "MESHMAIL_AGENT=carol")
		hosttest.Eventually(t, "the fourth window has a warning", func() bool { return hasWarning(m) })
		second.Type("Hello.")
		hosttest.Eventually(t, "it says why it has no name", func() bool { return second.Shows("the name carol") })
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
		hosttest.Eventually(t, "the window has a warning", func() bool { return hasWarning(m) })
		w.Type("Hello.")
		hosttest.Eventually(t, "the warning is on screen", func() bool { return w.Shows("MESHMAIL_AGENT and its like are not used") })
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

func TestRealNameFollowsOneOfTwoWindowsInAFolder(t *testing.T) {
	t.Run("codex", func(t *testing.T) {
		s, usual := &scene{t: t, m: mt.New(t), plans: map[string][]hosttest.Step{}}, correspondent()
		s.Host = hosttest.New(t, "codex", func(r hosttest.Request) hosttest.Step { return s.step(r, usual(r)) })
		s.alice = s.m.Start("alice")
		s.Connect(s.m)
		first, second := s.open("codex"), s.open("codex-2")
		s.prompt(second, "old")
		s.awaitIdle(second, "codex-2")
		s.leave(second, "/new", "old")
		s.await("the old thread gives up the name", func() bool { return strings.Contains(s.roster(), "codex-run-") })
		s.reaches(second, s.ask("codex-2"), "codex-2", noTopic)

		// A task that the model starts has the window's terminal too, and is not on screen.
		started := make(chan struct{})
		s.plan("main", hosttest.Step{Own: "mcp__codex_tui__create_thread", Args: map[string]any{"prompt": "Topic-task"}}, hosttest.Step{Text: "Done.", After: started})
		before := s.roster()
		first.Enter("Start a task for Topic-main.", func() bool { // a further Enter allows it
			names := regexp.MustCompile(`codex-run-\w+`).FindAllString(s.roster(), -1)
			return slices.ContainsFunc(names, func(name string) bool { return !strings.Contains(before, name) })
		})
		close(started)
		s.awaitIdle(first, "codex")
		s.reaches(first, s.ask("codex"), "codex", "main")
	})
}
