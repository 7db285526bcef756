package hosts

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/google/renameio/v2"

	"github.com/meshmail/meshmail/sidecar"
)

// serverName is what every host calls meshmail's MCP server.
const serverName = "meshmail"

type object = map[string]any

// Setup registers meshmail with a host, for the user and all projects, or undoes that.
type Setup struct {
	// Connect is false for undoing.
	Connect bool
	// Program is the meshmail binary, and Flags what its sidecar gets beside the home.
	Program string
	Home    sidecar.Home
	Flags   []string
	// TrimContext has OpenCode pack large tool output and stub old output.
	TrimContext bool
	// Out is told of each change.
	Out io.Writer

	userHome string
	steps    []func(context.Context) error
	// changes lists the files that the steps would change. With dry, they are not going to run.
	changes []string
	dry     bool
}

// A recipe adds a host's steps to a Setup. It changes nothing itself, so an
// error, such as a file that cannot be read, leaves everything as it was.
var recipes = map[string]func(*Setup) error{
	"claude": (*Setup).claude, "codex": (*Setup).codex, "opencode": (*Setup).opencode,
	"gemini": (*Setup).gemini, "hermes": (*Setup).hermes,
}

// Names returns the hosts that can be connected.
func Names() []string { return slices.Sorted(maps.Keys(recipes)) }

// Run makes the changes for one of Names. It can be repeated.
func (s *Setup) Run(ctx context.Context, host string) (err error) {
	if s.userHome, err = os.UserHomeDir(); err != nil {
		return err
	}
	if err := recipes[host](s); err != nil {
		return fmt.Errorf("%w\nNothing was changed", err)
	}
	for _, step := range s.steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *Setup) say(format string, args ...any) { _, _ = fmt.Fprintf(s.Out, format+"\n", args...) }

// advise adds a last word for whoever connects.
func (s *Setup) advise(text string) {
	if s.Connect {
		s.steps = append(s.steps, func(context.Context) error { s.say("%s", text); return nil })
	}
}

// dir returns the folder that a variable names, or else one in the user's home.
func (s *Setup) dir(variable string, usual ...string) string {
	return cmp.Or(os.Getenv(variable), filepath.Join(s.userHome, filepath.Join(usual...)))
}

// argv returns a meshmail command. It names the home, since hosts differ in the variables that they pass on.
func (s *Setup) argv(args ...string) []string {
	return slices.Concat([]string{s.Program}, args, []string{"--home", string(s.Home)})
}

func (s *Setup) server() []string { return append(s.argv("mcp"), s.Flags...) }

// run adds a step that runs the host's own command. With mayFail it is a tidying that need not succeed.
func (s *Setup) run(mayFail bool, argv ...string) error {
	path, err := exec.LookPath(argv[0])
	if err != nil {
		if mayFail && !s.Connect || s.dry {
			return nil
		}
		return fmt.Errorf("%s is not installed, or not on PATH", argv[0])
	}
	s.steps = append(s.steps, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		out, err := exec.CommandContext(ctx, path, argv[1:]...).CombinedOutput()
		switch line := shellescape.QuoteCommand(argv); {
		case err == nil:
			s.say("Ran %s", line)
		case !mayFail:
			return fmt.Errorf("%s failed (%w):\n%s", line, err, bytes.TrimSpace(out))
		}
		return nil
	})
	return nil
}

// file adds a step that writes a file of meshmail's own, or removes it when undoing.
func (s *Setup) file(path string, content []byte) {
	if old, err := os.ReadFile(path); s.Connect && bytes.Equal(old, content) || !s.Connect && err != nil {
		return
	}
	s.changes = append(s.changes, path)
	s.steps = append(s.steps, func(context.Context) error {
		if !s.Connect {
			s.say("Removed %s", path)
			return os.Remove(path)
		}
		s.say("Wrote %s", path)
		return replaceFile(path, content)
	})
}

// edit adds a step that changes a settings file of the user's. change returns
// the new content and a line for each difference. It also runs once beforehand,
// to refuse a file that it cannot read.
func (s *Setup) edit(path string, change func(old []byte) (changed []byte, differences []string, err error)) error {
	try := func() ([]byte, []string, error) {
		old, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, nil, err
		}
		text, marked := bytes.CutPrefix(old, []byte("\ufeff"))
		changed, differences, err := change(text)
		if err != nil {
			return nil, nil, fmt.Errorf("%s cannot be read, so it is left alone: %w", path, err)
		}
		if marked {
			changed = append([]byte("\ufeff"), changed...)
		}
		return changed, differences, nil
	}
	s.steps = append(s.steps, func(context.Context) error {
		changed, differences, err := try()
		if err != nil || len(differences) == 0 {
			return err
		}
		s.say("Changed %s\n  %s", path, strings.Join(differences, "\n  "))
		return replaceFile(path, changed)
	})
	_, differences, err := try()
	if len(differences) > 0 {
		s.changes = append(s.changes, path)
	}
	return err
}

// replaceFile keeps a file's mode, and writes through a link, as into a dotfiles repository.
func replaceFile(path string, content []byte) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(path, content, 0o600)
}

// hook is a command for a host to run at an event.
type hook struct {
	event string
	// waits makes it the waker, which runs in the background.
	waits bool
}

// setHooks puts hooks in the form that Claude Code, Codex and Gemini share.
func (s *Setup) setHooks(doc *settings, host string, timeout int, hooks ...hook) {
	ours := matching(`(meshmail|` + regexp.QuoteMeta(filepath.Base(s.Program)) + `)'? hook ` + host + ` --home `)
	groups := map[string][]object{}
	for _, h := range hooks {
		// With "|| true" a binary that was moved or removed does not break the host.
		command := shellescape.QuoteCommand(s.argv("hook", host))
		entry := object{"type": "command", "command": command + " 2>/dev/null || true", "timeout": timeout}
		if h.waits {
			// Claude Code kills a hook at its timeout, and a timer cannot go much past 24 days.
			entry["command"], entry["asyncRewake"], entry["timeout"] = command+" --wait", true, 24*24*3600
		}
		groups[h.event] = append(groups[h.event], entry)
	}
	for _, event := range slices.Sorted(maps.Keys(groups)) {
		doc.hookGroup([]string{"hooks", event}, ours, object{"hooks": groups[event]})
	}
}
