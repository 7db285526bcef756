package hosts

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/meshmail/meshmail/sidecar"
)

// commandLine says how a host's arguments show that it has no window.
type commandLine struct {
	// commands and flags make a one-shot run. The word after one of valued is no command.
	commands, flags, valued []string
}

// commandLines has an entry for each host whose windows are known.
var commandLines = map[string]commandLine{
	"claude": {
		commands: []string{"mcp", "doctor"}, flags: []string{"-p", "--print"},
		valued: []string{"--agent", "--model", "-n", "--name", "-r", "--resume", "--settings", "-w", "--worktree"},
	},
	"codex": {
		commands: []string{"exec", "e", "review", "mcp"},
		valued: []string{
			"-a", "--ask-for-approval", "--add-dir", "-C", "--cd", "-c", "--config", "--disable", "--enable",
			"-i", "--image", "--local-provider", "-m", "--model", "-p", "--profile", "-s", "--sandbox",
		},
	},
	"opencode": {commands: []string{"run", "mcp"}, valued: []string{"--agent", "--log-level", "-m", "--model", "--prompt", "-s", "--session"}},
	"gemini":   {commands: []string{"mcp"}, flags: []string{"-p", "--prompt"}, valued: []string{"-i", "--prompt-interactive", "-m", "--model"}},
}

func knownHost(host string) bool {
	_, ok := commandLines[host]
	return ok
}

// isOneShot reports whether the host that started this process is a run with no window.
func isOneShot(host string) bool {
	if host == "claude" && strings.HasPrefix(os.Getenv("CLAUDE_CODE_ENTRYPOINT"), "sdk-") {
		return true
	}
	args, ok := hostArgs(host, processArgs(hostProcess()))
	if !ok {
		return false
	}
	// Gemini CLI takes piped input as its one prompt, unless an editor drives it that way.
	if host == "gemini" && inputIsRedirected(hostProcess()) && !slices.Contains(args, "--acp") && !slices.Contains(args, "--experimental-acp") {
		return true
	}
	return commandLines[host].isOneShot(args)
}

// hostArgs returns what follows the host's program in argv, where an interpreter and its flags may come first.
func hostArgs(host string, argv []string) ([]string, bool) {
	for i, arg := range argv {
		if strings.HasPrefix(filepath.Base(arg), host) {
			return argv[i+1:], true
		}
		if i > 0 && !strings.HasPrefix(arg, "-") {
			break
		}
	}
	return nil, false
}

func (c commandLine) isOneShot(args []string) bool {
	first := true
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		switch flag, _, _ := strings.Cut(args[i], "="); {
		case slices.Contains(c.flags, flag), first && slices.Contains(c.commands, args[i]):
			return true
		case slices.Contains(c.valued, args[i]) && i+1 < len(args) && !strings.HasPrefix(args[i+1], "-"):
			i++
		case !strings.HasPrefix(flag, "-"):
			first = false
		}
	}
	return false
}

func (s *Seat) passingName() string { return s.host + "-run-" + strings.ToLower(rand.Text()[:6]) }

// pass gives the seat a name that no window ever has, and no role or channel. It needs mu.
func (s *Seat) pass() {
	s.cfg.Agent, s.cfg.Roles, s.cfg.Join = s.passingName(), nil, nil
	s.window.Agent, s.window.Passing, s.window.Terminal = s.cfg.Agent, true, 0
}

// forgetPassing takes a passing name that has left nothing behind out of the roster.
func forgetPassing(cfg sidecar.Config, w window) {
	if !w.Passing && !w.Hidden || !strings.HasPrefix(w.Agent, w.Host+"-run-") {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	cfg.Space, cfg.Agent, cfg.Invitation = w.Space, w.Agent, nil
	if err := sidecar.ForgetIfUnused(ctx, cfg); err != nil {
		cfg.Log.Warn("a passing name stays in the roster", "agent", w.Agent, "err", err)
	}
}
