package hosts_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// startTerminal starts a process that looks like Codex's terminal interface, and returns what quits it.
// Like Codex, it then leaves raw mode and is slow to end.
func startTerminal(t *testing.T, dir string) (quit func()) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skip(err)
	}
	mt.Must(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	mt.Must(t, err)
	input, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	mt.Must(t, err)
	lineMode, err := term.MakeRaw(int(input.Fd()))
	mt.Must(t, err)
	program := filepath.Join(t.TempDir(), "codex")
	mt.Must(t, os.Symlink("/bin/sh", program))
	cmd := exec.CommandContext(t.Context(), program, "-c", "echo; read line")
	cmd.Dir, cmd.Stdin, cmd.Env = dir, input, []string{}
	out, err := cmd.StdoutPipe()
	mt.Must(t, err)
	mt.Must(t, cmd.Start())
	_, err = out.Read(make([]byte, 1))
	mt.Must(t, err)
	t.Cleanup(func() { _, _, _, _ = cmd.Process.Kill(), cmd.Wait(), input.Close(), master.Close() })
	return func() { mt.Must(t, term.Restore(int(input.Fd()), lineMode)) }
}

func TestChosenNameFollowsTheTerminal(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	m.Dir = t.TempDir()
	startTerminal(t, m.Dir)
	old := m.StartMCP("codex-mcp-client")
	report(m, "codex", "UserPromptSubmit", "old", "")
	old.Call("mesh_status", map[string]any{"name": "boss", "roles": []string{"lead"}})
	mt.Contains(t, m.StartMCP("codex-mcp-client").Call("mesh_status", nil), "You are boss in", "Roles: lead")
}

func TestCodexNameFollowsTheTerminal(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	m.Dir = t.TempDir()
	alice, quit := m.Start("alice"), startTerminal(t, m.Dir)
	prompt := func(thread string) string { return report(m, "codex", "UserPromptSubmit", thread, "") }
	has := func(host *mt.MCP) func() bool {
		return func() bool { return m.Home.HolderPID(mt.Space, "codex") == host.Cmd.Process.Pid }
	}
	old := m.StartMCP("codex-mcp-client")
	mt.Contains(t, prompt("old"), "You are codex in")
	next := m.StartMCP("codex-mcp-client")
	prompt("new")
	mt.Eventually(t, "the new thread has the name", has(next))
	mt.Contains(t, alice.Call("mesh_roster", nil, nil), "No window shows")
	prompt("old")
	mt.Eventually(t, "the resumed thread has it back", has(old))
	report(m, "codex", "Stop", "old", "")

	quit()
	alice.DM("codex", "x")
	mt.Eventually(t, "the name is given up", func() bool { return strings.Contains(alice.Call("mesh_roster", nil, nil), "codex: offline") })
	mt.Contains(t, old.Call("mesh_inbox", nil), "No unread")
	startTerminal(t, m.Dir)
	mt.Contains(t, m.StartMCP("codex-mcp-client").Instructions, "You are codex in", "1 message")
	old.Close()
	next.Close()
	lacks(t, alice.Call("mesh_roster", nil, nil), "codex-2")
}
