//go:build upgrade

package upgradetest

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/tidwall/gjson"

	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// The kinds of state that involve an agent CLI, for which testdata/claude stands in.

func readFile(m *mt.Mesh, path ...string) string {
	m.T.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	mt.Must(m.T, err)
	return string(text)
}

// start runs a command, with both its outputs in a file, until end is called or the test ends.
func start(m *mt.Mesh, args ...string) (output func() string, end func(syscall.Signal)) {
	log, err := os.Create(filepath.Join(m.T.TempDir(), "output"))
	mt.Must(m.T, err)
	cmd := m.Command(args...)
	cmd.Stdout, cmd.Stderr = log, log
	mt.Must(m.T, cmd.Start())
	end = func(signal syscall.Signal) { _ = cmd.Process.Signal(signal); _ = cmd.Wait() }
	m.T.Cleanup(func() {
		end(syscall.SIGKILL)
		mt.Must(m.T, log.Close())
		mt.CheckLog(m.T, args[0], log.Name())
	})
	return func() string { return readFile(m, log.Name()) }, end
}

const plan = `objective: Write it down
nodes:
  - id: draft
    agent: {prompt: Draft it., cli: claude}
  - id: review
    needs: [draft]
    anycast: {role: editor, text: {$artifact: draft}}
  - id: save
    needs: [draft, review]
    tool: fs.write
    input: {file: result.md, content: {$deliverable: true}}
`

func planHalfRun(m *mt.Mesh) check {
	dir := m.T.TempDir()
	run := []string{"run", filepath.Join(dir, "plan.yaml"), "--dir", dir, "--as", "planner"}
	mt.Must(m.T, os.WriteFile(run[1], []byte(plan), 0o600))
	editor := m.Start("editor", "--role", "editor")
	output, end := start(m, run...)
	request := editor.Next().ID
	mt.Eventually(m.T, "the run waits for its request", func() bool { return strings.Contains(output(), request) })
	end(syscall.SIGKILL) // an interrupt would cancel the request
	stop(editor)
	id := regexp.MustCompile(`Run (\w+)`).FindStringSubmatch(output())[1]

	return func(m *mt.Mesh) {
		t, editor := m.T, m.Start("editor", "--role", "editor")
		defer stop(editor)
		output, end := start(m, append(run, "--resume", id)...)
		defer end(syscall.SIGTERM)
		take(editor, request, "The answer")
		editor.Reply(request, "The review")
		mt.Eventually(t, "the run ends", func() bool { return strings.Contains(output(), "save: done") })
		mt.Contains(t, readFile(m, dir, "result.md"), "The answer", "The review")
		mt.Equal(t, strings.Fields(readFile(m, dir, "runs")), []string{"run"})
		mt.Equal(t, mt.Texts(editor.Drain()), nil)
	}
}

func workerSpending(m *mt.Mesh) check {
	today := func() string { return time.Now().UTC().Format(time.DateOnly) }
	day := today()
	// Each request costs half a dollar, so the second uses up the day.
	serveOne := func(m *mt.Mesh) (end func(syscall.Signal)) {
		output, end := start(m, "worker", "--role", "solver", "--cli", "claude", "--daily-cost", "1")
		mt.Eventually(m.T, "the worker is ready", func() bool { return strings.Contains(output(), "serves role") })
		mt.Contains(m.T, m.Run("anycast", "solver", "Solve it.", "--as", "payer", "--wait", mt.Patience.String()), "The answer")
		return end
	}
	serveOne(m)(syscall.SIGTERM)

	return func(m *mt.Mesh) {
		defer serveOne(m)(syscall.SIGTERM)
		mt.Eventually(m.T, "the worker has used up its day", func() bool {
			return strings.Contains(m.Run("roster", "--as", "payer"), "paused") || today() != day
		})
	}
}

func connectedHost(m *mt.Mesh) check {
	user := strings.TrimPrefix(m.More[0], "HOME=")
	settings := filepath.Join(user, ".claude", "settings.json")
	const own = "{\n  \"model\": \"mine\"\n}\n"
	mt.Must(m.T, os.Mkdir(filepath.Dir(settings), 0o700))
	mt.Must(m.T, os.WriteFile(settings, []byte(own), 0o600))
	m.Run("connect", "claude", "--join", "hosts")

	// open does as the host would, with what the release wrote in its settings.
	open := func(m *mt.Mesh) *mt.MCP {
		var server struct {
			Command string
			Args    []string
		}
		mt.Must(m.T, json.Unmarshal([]byte(gjson.Get(readFile(m, user, ".claude.json"), "mcpServers.meshmail").Raw), &server))
		host := *m
		host.Program = server.Command
		return host.StartMCP("claude-code", server.Args[1:]...)
	}
	hook := func(m *mt.Mesh, event string) string {
		cmd := exec.CommandContext(m.T.Context(), "/bin/sh", "-c", gjson.Get(readFile(m, settings), "hooks."+event+".0.hooks.0.command").Str)
		input, _ := json.Marshal(client.Args{"hook_event_name": event, "session_id": "one", "cwd": m.Dir})
		cmd.Env, cmd.Dir, cmd.Stdin = m.Env(), m.Dir, strings.NewReader(string(input))
		out, err := cmd.Output()
		mt.Must(m.T, err)
		return string(out)
	}
	window := open(m)
	hook(m, "SessionStart")
	mt.Contains(m.T, window.Call("mesh_status", nil), "You are claude ")
	window.Close()
	m.Run("dm", "claude", "for the host", "--as", "user")

	return func(m *mt.Mesh) {
		t, window := m.T, open(m)
		mt.Eventually(t, "a hook tells of the mail", func() bool { return strings.Contains(hook(m, "UserPromptSubmit"), "mesh_inbox") })
		mt.Contains(t, window.Call("mesh_inbox", nil), "for the host")
		window.Close()
		m.Run("connect", "claude", "--join", "hosts")
		mt.Equal(t, []int64{gjson.Get(readFile(m, settings), "hooks.Stop.#").Int()}, []int64{1}) // no second group beside the release's
		m.Run("disconnect", "claude")
		mt.Equal(t, []string{readFile(m, settings)}, []string{own})
		if servers := readFile(m, user, ".claude.json"); strings.Contains(servers, "meshmail") {
			t.Fatalf("disconnect left %s", servers)
		}
	}
}
