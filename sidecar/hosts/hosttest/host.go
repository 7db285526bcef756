//go:build hosts

// Package hosttest runs real agent CLIs against a scripted model. It uses only
// the copies that `make test-hosts` installs, in an environment built from
// nothing. Start at [New].
package hosttest

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// Names lists the hosts that can be run.
var Names = []string{"claude", "codex", "opencode", "gemini"}

const key = "sk-ant-not-a-real-key-0123456789abcdef"

// Bin returns the path of one of the installed programs.
func Bin(name string) string {
	return filepath.Join(mt.Root(), ".cache", "hosts", "node_modules", ".bin", name)
}

func tool(name string) string {
	return filepath.Join(mt.Root(), ".cache", "hosts", "tools", "bin", name)
}

// Host is one CLI with a home, a working folder and a model of its own.
type Host struct {
	*Model
	Profile
	T         testing.TB
	Name      string
	Home, Dir string
	Env       []string
}

// New sets a host up to talk to a script.
func New(t testing.TB, name string, script func(Request) Step) *Host {
	if _, err := os.Stat(Bin(name)); err != nil {
		t.Fatalf("%v: run make test-hosts", err)
	}
	// Short, since Codex keeps a socket in it.
	top, err := os.MkdirTemp("", "host") //nolint:usetesting // see above
	mt.Must(t, err)
	h := &Host{Model: NewModel(t, script), Profile: profiles[name], T: t, Name: name, Home: filepath.Join(top, "home"), Dir: filepath.Join(top, "work")}
	t.Cleanup(func() {
		endAll(h.Home)
		if requests := h.Requests(); t.Failed() {
			for _, r := range requests[max(0, len(requests)-4):] {
				t.Logf("%s asked its model, ending: %q", name, r.News[max(0, len(r.News)-400):])
			}
		}
		mt.Eventually(t, "the host's folder is removed", func() bool { return os.RemoveAll(top) == nil })
	})
	mt.Must(t, errors.Join(os.MkdirAll(h.Dir, 0o700), os.MkdirAll(filepath.Join(h.Home, "tmp"), 0o700)))
	h.Env = []string{
		"HOME=" + h.Home, "TMPDIR=" + filepath.Join(h.Home, "tmp"), "LANG=C.UTF-8", "TERM=xterm-256color", "SHELL=/bin/sh",
		"PATH=" + Bin("") + ":" + tool("") + ":/usr/bin:/bin",
	}
	h.configure(h)
	return h
}

// running has a place for each test that may run hosts at once.
var running = make(chan struct{}, runtime.NumCPU()+1)

// Parallel is t.Parallel for a test that runs a host, which keeps a processor busy while it starts.
func Parallel(t *testing.T) {
	t.Parallel()
	running <- struct{}{}
	t.Cleanup(func() { <-running })
}

// Write makes a file in the host's home.
func (h *Host) Write(name, text string) {
	path := filepath.Join(h.Home, name)
	mt.Must(h.T, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)))
}

// Command returns a command in the host's folder and environment.
func (h *Host) Command(program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	h.T.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = h.Dir, h.Env, time.Second
	return cmd
}

// Run runs a command that must succeed, and returns all its output.
func (h *Host) Run(program string, args ...string) string {
	h.T.Helper()
	out, err := h.Command(program, args...).CombinedOutput()
	if err != nil {
		h.T.Fatalf("%s %.200q: %v\n%.3000s", program, args, err, out)
	}
	return string(out)
}

// Connect runs `meshmail connect` for the host.
func (h *Host) Connect(m *mt.Mesh, flags ...string) string {
	h.T.Helper()
	return h.Run(mt.Binary(h.T), append([]string{"connect", h.Name, "--home", string(m.Home), "--space", mt.Space}, flags...)...)
}

// Prompt runs one headless turn.
func (h *Host) Prompt(text string, flags ...string) string {
	h.T.Helper()
	return h.Run(Bin(h.Name), slices.Concat(h.oneShot, flags, []string{text})...)
}
