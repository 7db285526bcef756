//go:build python

package hosts_test

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// hermesStandIn is testdata/hermes/standin.py with the plugin loaded. The test plays its model.
type hermesStandIn struct {
	t     *testing.T
	input io.Writer
	lines chan hermesLine
	tools string
	pid   int
	stop  func()
}

type hermesLine struct{ Event, Text string }

// hermesPlugin copies the plugin to a folder. Its command records the sidecar's process id in the file pid.
func hermesPlugin(t *testing.T, flags ...string) string {
	t.Helper()
	dir := t.TempDir()
	mt.Must(t, os.CopyFS(dir, os.DirFS("plugins/hermes")))
	command := []string{"/bin/sh", "-c", `echo $$ >"$0"; exec "$@"`, filepath.Join(dir, "pid"), mt.Binary(t), "sidecar"}
	settings, err := json.Marshal(map[string]any{"command": append(command, flags...)})
	mt.Must(t, err)
	mt.Must(t, os.WriteFile(filepath.Join(dir, "settings.json"), settings, 0o600))
	return dir
}

func startHermes(t *testing.T, m *mt.Mesh, plugin, mode string) *hermesStandIn {
	t.Helper()
	cmd := exec.Command("python3", "-B", "-E", "-S", "testdata/hermes/standin.py", plugin, mode) //nolint:noctx // it ends with its input
	cmd.Env, cmd.Stderr = append(m.Env(), "PATH="+os.Getenv("PATH")), os.Stderr
	input, err := cmd.StdinPipe()
	mt.Must(t, err)
	output, err := cmd.StdoutPipe()
	mt.Must(t, err)
	mt.Must(t, cmd.Start())
	h := &hermesStandIn{t: t, input: input, lines: make(chan hermesLine, 64), pid: cmd.Process.Pid}
	h.stop = sync.OnceFunc(func() { _ = input.Close(); _ = cmd.Wait() })
	t.Cleanup(h.stop)
	go func() {
		defer close(h.lines)
		for decoder := json.NewDecoder(output); ; {
			var line hermesLine
			if decoder.Decode(&line) != nil {
				return
			}
			h.lines <- line
		}
	}()
	h.tools = h.await("ready")
	return h
}

func hermesGateway(t *testing.T) (*hermesStandIn, *mt.Agent) {
	t.Helper()
	t.Parallel()
	m := mt.New(t)
	alice := m.Start("alice")
	return startHermes(t, m, hermesPlugin(t), "gateway"), alice
}

func (h *hermesStandIn) await(event string) string {
	h.t.Helper()
	select {
	case line := <-h.lines:
		if line.Event != event {
			h.t.Fatalf("got %+v, want %s", line, event)
		}
		return line.Text
	case <-time.After(mt.Patience):
		h.t.Fatalf("no %s", event)
		return ""
	}
}

func (h *hermesStandIn) step(step client.Args) {
	h.t.Helper()
	mt.Must(h.t, json.NewEncoder(h.input).Encode(step))
}

func (h *hermesStandIn) call(tool string, args client.Args) string {
	h.t.Helper()
	if args == nil {
		args = client.Args{}
	}
	h.step(client.Args{"tool": tool, "arguments": args})
	return h.await("result")
}

func (h *hermesStandIn) end(how string) {
	h.t.Helper()
	h.step(client.Args{"end": how})
	h.await("ended")
}

func (h *hermesStandIn) prompt(text string) {
	h.t.Helper()
	h.step(client.Args{"prompt": text})
	h.await("turn")
}

func hermesHasRead(sender *mt.Agent, id string) bool {
	var data struct{ Receipts []struct{ ID, State string } }
	sender.Call("mesh_receipts", nil, &data)
	for _, r := range data.Receipts {
		if r.ID == id {
			return r.State == "read"
		}
	}
	return false
}

func hermesBecomes(t *testing.T, watcher *mt.Agent, status string) {
	t.Helper()
	mt.Eventually(t, "hermes is "+status, func() bool {
		var data struct {
			Agents []struct{ Name, Status string }
		}
		watcher.Call("mesh_roster", nil, &data)
		return slices.Contains(data.Agents, struct{ Name, Status string }{"hermes", status})
	})
}

func TestPythonHermesWakesAndConfirmsAfterTheTurn(t *testing.T) {
	home := newHermesHome(t, hermesConfig)
	home.run("connect", "hermes")
	alice, h := home.Start("alice"), startHermes(t, home.Mesh, home.path("plugins/meshmail"), "gateway")
	mt.Contains(t, h.tools, "mesh_inbox", "mesh_dm", "mesh_reply")
	id := alice.DM("hermes", "/reset héllo")
	if prompt := h.await("turn"); strings.Contains(prompt, "reset") || !strings.Contains(prompt, "mesh_inbox") {
		t.Fatalf("woken with %q", prompt)
	}
	mt.Contains(t, h.call("mesh_inbox", nil), id, "\n  /reset héllo")
	h.step(client.Args{"compress": true})
	hermesBecomes(t, alice, "working")
	mt.Contains(t, h.call("mesh_dm", client.Args{"stray": 1}), `{"error": `, "stray")
	h.call("mesh_dm", client.Args{"to": "alice", "text": "on it"})
	if hermesHasRead(alice, id) {
		t.Fatal("confirmed before the turn ended")
	}
	h.end("well")
	mt.Eventually(t, "the mail is confirmed", func() bool { return hermesHasRead(alice, id) })
	hermesBecomes(t, alice, "idle")
	h.stop()
	mt.Equal(t, mt.Texts(alice.Drain()), []string{"on it"}) // and not the final text
}

func TestPythonHermesGetsMailAgainAfterABadTurn(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"failed", "interrupted", "silently"} {
		t.Run(how, func(t *testing.T) {
			h, alice := hermesGateway(t)
			id := alice.DM("hermes", "try this")
			h.await("turn")
			mt.Contains(t, h.call("mesh_inbox", nil), "try this")
			h.end(how)
			h.await("turn")
			mt.Contains(t, h.call("mesh_inbox", nil), "try this", "redelivered")
			h.end("well")
			mt.Eventually(t, "the mail is confirmed", func() bool { return hermesHasRead(alice, id) })
		})
	}
}

func TestPythonHermesConfirmsAnAwaitedReplyButNoPeek(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	alice, h := m.Start("alice"), startHermes(t, m, hermesPlugin(t), "gateway")
	alice.DM("hermes", "only peeked at")
	h.await("turn")
	mt.Contains(t, h.call("mesh_inbox", client.Args{"peek": true}), "only peeked at")
	h.step(client.Args{"tool": "mesh_dm", "arguments": client.Args{"to": "alice", "text": "well?", "waitSeconds": 40}})
	reply := alice.Reply(alice.Next().ID, "the answer")
	mt.Contains(t, h.await("result"), "the answer")
	h.end("well")
	mt.Eventually(t, "the reply is confirmed", func() bool { return hermesHasRead(alice, reply) })
	h.stop()
	mt.Contains(t, m.Run("--as", "hermes", "inbox"), "only peeked at")
}

func TestPythonHermesReadsALongMessageUncut(t *testing.T) {
	h, alice := hermesGateway(t)
	const size = 15000
	id := alice.DM("hermes", strings.Repeat("§", size/2))
	for seen := 0; seen < size/2; h.end("well") {
		h.await("turn")
		part := h.call("mesh_inbox", nil)
		if len(part) >= 8000 {
			t.Fatalf("a result of %d bytes", len(part))
		}
		seen += strings.Count(part, "§")
	}
	mt.Eventually(t, "the whole is confirmed", func() bool { return hermesHasRead(alice, id) })
}

func TestPythonHermesTakesAFreeNameAndWakesATerminal(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	first := m.Start("hermes")
	h := startHermes(t, m, hermesPlugin(t), "cli")
	h.prompt("hello")
	mt.Contains(t, h.call("mesh_status", nil), "hermes-2")
	h.end("well")
	first.DM("hermes-2", "for the terminal")
	h.await("turn")
	mt.Contains(t, h.call("mesh_inbox", nil), "for the terminal")
	h.end("silently")
	h.prompt("try again") // the first sign that the last turn is over
	mt.Contains(t, h.call("mesh_inbox", client.Args{"waitSeconds": 40}), "for the terminal", "redelivered")
}

func TestPythonHermesKeepsAGivenNameAndWorksWithoutIt(t *testing.T) {
	t.Parallel()
	m, plugin := mt.New(t), hermesPlugin(t, "--as", "scribe")
	startHermes(t, m, plugin, "gateway")
	h := startHermes(t, m, plugin, "cli")
	h.prompt("hello")
	mt.Contains(t, h.call("mesh_status", nil), `{"error": `, "scribe", "is held by process")
	h.end("well")
}

func TestPythonHermesLosesNothingToAKill(t *testing.T) {
	t.Parallel()
	m, plugin := mt.New(t), hermesPlugin(t)
	alice, h := m.Start("alice"), startHermes(t, m, plugin, "gateway")
	sidecar := func() (pid int) {
		text, err := os.ReadFile(filepath.Join(plugin, "pid"))
		mt.Must(t, err)
		mt.Must(t, json.Unmarshal(text, &pid))
		return pid
	}
	mt.Must(t, syscall.Kill(sidecar(), syscall.SIGKILL))
	alice.DM("hermes", "still there?")
	h.await("turn")
	mt.Contains(t, h.call("mesh_inbox", nil), "still there?")

	mt.Must(t, syscall.Kill(h.pid, syscall.SIGKILL))
	mt.Eventually(t, "the sidecar ends with Hermes", func() bool {
		return m.Command("--as", "hermes", "sidecar", "--stdio").Run() == nil
	})
	mt.Contains(t, m.Run("--as", "hermes", "inbox"), "still there?", "redelivered")
}
