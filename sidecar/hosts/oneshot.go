package hosts

import (
	"context"
	"crypto/rand"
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

// isOneShot reports whether the host that started this process is a run with no window.
func (d descriptor) isOneShot() bool {
	args, _ := hostArgs(d.name, processArgs(hostProcess()))
	return d.headless != nil && d.headless(args) || d.commandLine.isOneShot(args)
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

func (w *Window) passingName() string {
	return w.host.name + "-run-" + strings.ToLower(rand.Text()[:6])
}

// usePassingName gives the window a name that no window ever has, and no role or channel. It needs mu.
func (w *Window) usePassingName() {
	w.cfg.Agent, w.cfg.Roles, w.cfg.Join = w.passingName(), nil, nil
	w.record.Agent, w.record.Passing, w.record.Terminal = w.cfg.Agent, true, process{}
}

// forgetPassing takes a passing name that has left nothing behind out of the roster.
func forgetPassing(cfg sidecar.Config, rec windowRecord) {
	if !rec.Passing && !rec.Hidden || !strings.HasPrefix(rec.Agent, rec.Host+"-run-") {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	cfg.Space, cfg.Agent, cfg.Invitation = rec.Space, rec.Agent, nil
	if err := sidecar.ForgetIfUnused(ctx, cfg); err != nil {
		cfg.Log.Warn("a passing name stays in the roster", "agent", rec.Agent, "err", err)
	}
}
