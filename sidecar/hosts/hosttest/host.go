//go:build hosts

// Package hosttest runs real agent CLIs against a scripted model. It uses only
// the copies that `make test-hosts` installs, in an environment built from
// nothing. Start at [New].
package hosttest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	mt "github.com/meshmail/meshmail/mesh/meshtest"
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
	h := &Host{Model: NewModel(t, script), T: t, Name: name, Home: filepath.Join(top, "home"), Dir: filepath.Join(top, "work")}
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
	h.configure()
	return h
}

func (h *Host) configure() {
	switch h.Name {
	case "claude":
		h.Env = append(h.Env, "ANTHROPIC_BASE_URL="+h.URL, "ANTHROPIC_API_KEY="+key, "DISABLE_TELEMETRY=1", "DISABLE_AUTOUPDATER=1",
			"DISABLE_ERROR_REPORTING=1", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL=1")
		h.Write(".claude.json", encode(object{
			"hasCompletedOnboarding": true, "customApiKeyResponses": object{"approved": []string{key[len(key)-20:]}},
			"projects": object{h.Dir: object{"hasTrustDialogAccepted": true}},
		}))
		h.Write(".claude/settings.json", `{"permissions": {"defaultMode": "default"}}`)
	case "codex":
		h.Env = append(h.Env, "SCRIPTED_KEY="+key)
		h.Write(".codex/config.toml", fmt.Sprintf(`model_provider = "scripted" # the user's comment
check_for_update_on_startup = false
[model_providers.scripted]
name = "scripted"
base_url = "%s/v1"
env_key = "SCRIPTED_KEY"
wire_api = "responses"
[projects.%q]
trust_level = "trusted"
`, h.URL, h.Dir))
	case "opencode":
		h.Env = append(h.Env, "OPENCODE_DISABLE_MODELS_FETCH=1", "OPENCODE_DISABLE_AUTOUPDATE=1", "npm_config_offline=true")
		h.Write(".config/opencode/opencode.json", encode(object{"model": "scripted/model", "provider": object{"scripted": object{
			"npm": "@ai-sdk/openai-compatible", "options": object{"baseURL": h.URL + "/v1", "apiKey": key}, "models": object{"model": object{}},
		}}}))
	case "gemini":
		h.Env = append(h.Env, "GEMINI_API_KEY="+key, "GOOGLE_GEMINI_BASE_URL="+h.URL, "GEMINI_CLI_TRUST_WORKSPACE=true", "GEMINI_MODEL=gemini-2.5-pro")
		h.Write(".gemini/settings.json", `{ // the user's comment
  "security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": false}
}`)
	}
}

// Write makes a file in the host's home.
func (h *Host) Write(name, text string) {
	path := filepath.Join(h.Home, name)
	mt.Must(h.T, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)))
}

// Command returns a command in the host's folder and environment.
func (h *Host) Command(program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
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
	args := map[string][]string{
		"claude": {"-p"}, "codex": {"exec", "--skip-git-repo-check", "--dangerously-bypass-hook-trust"}, "opencode": {"run"}, "gemini": {"-p"},
	}[h.Name]
	return h.Run(Bin(h.Name), slices.Concat(args, flags, []string{text})...)
}

// Window is a host's terminal interface under tmux.
type Window struct {
	h      *Host
	socket string
}

// Open starts the host's terminal interface, and waits until it takes a prompt.
func (h *Host) Open(args ...string) *Window {
	w := &Window{h, filepath.Join(h.Home, "tmux-"+rand.Text()[:6])}
	w.tmux(append([]string{"-f", "/dev/null", "new-session", "-d", "-x", "160", "-y", "50", Bin(h.Name)}, args...)...)
	h.T.Cleanup(func() {
		if screen, _ := h.Command(tool("tmux"), "-S", w.socket, "capture-pane", "-p").Output(); h.T.Failed() {
			h.T.Logf("the screen of %s:\n%s", h.Name, regexp.MustCompile(`\s*\n`).ReplaceAll(screen, []byte("\n")))
		}
	})
	ready := map[string]string{"claude": "for shortcuts", "codex": "for shortcuts", "opencode": "Ask anything"}[h.Name]
	mt.Eventually(h.T, h.Name+" is ready", func() bool {
		time.Sleep(100 * time.Millisecond)
		screen := w.Screen()
		if strings.Contains(screen, "Trust all and continue") || strings.Contains(screen, "No, keep manual mode") {
			time.Sleep(500 * time.Millisecond) // both ignore keys at first
			w.tmux("send-keys", "Down", "Enter")
			return false
		}
		// Codex shows its prompt before it asks about the hooks.
		config, _ := os.ReadFile(filepath.Join(h.Home, ".codex", "config.toml"))
		return strings.Contains(screen, ready) && (h.Name != "codex" || bytes.Contains(config, []byte("trusted_hash")))
	})
	return w
}

func (w *Window) tmux(args ...string) string {
	return w.h.Run(tool("tmux"), append([]string{"-u", "-S", w.socket}, args...)...)
}

// Screen returns what the window shows.
func (w *Window) Screen() string { return w.tmux("capture-pane", "-p") }

// Command enters one of the host's own commands, such as /exit.
func (w *Window) Command(text string) {
	w.tmux("send-keys", "-l", text)
	mt.Eventually(w.h.T, "the command is on screen", func() bool { return strings.Contains(w.Screen(), text) })
	time.Sleep(700 * time.Millisecond) // as in Type
	w.tmux("send-keys", "Enter")
}

// Type enters a prompt, and waits until the model has it.
func (w *Window) Type(text string) {
	w.tmux("send-keys", "-l", text)
	mt.Eventually(w.h.T, "the prompt reaches the model", func() bool {
		time.Sleep(400 * time.Millisecond) // an Enter that comes sooner counts as pasted
		if w.h.Saw(text) {
			return true
		}
		w.tmux("send-keys", "Enter")
		return false
	})
}

// AwaitEnd waits until the window's program has ended.
func (w *Window) AwaitEnd() {
	mt.Eventually(w.h.T, "the window closes", func() bool { return w.h.Command(tool("tmux"), "-S", w.socket, "has-session").Run() != nil })
}
