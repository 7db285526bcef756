package hosts

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/sidecar"
	"github.com/meshmail/meshmail/sidecar/hosts/hostfile"
)

// serverName is what every host calls meshmail's MCP server.
const serverName = "meshmail"

type object = map[string]any

// Setup registers meshmail with a host, for the user and all projects, or undoes that.
// It edits the files itself, since the hosts' own commands rewrite other entries too.
type Setup struct {
	// Connect is false for undoing.
	Connect bool
	// Program is the meshmail binary, and Flags what its sidecar gets beside the home.
	Program string
	Home    sidecar.Home
	Flags   []string
	// TrimContext has OpenCode pack large tool output and stub old output.
	TrimContext bool
	// DryRun shows each difference and writes nothing.
	DryRun bool
	// Out is told of each file that changed.
	Out io.Writer

	userHome string
	// registered is the command with which the host starts its sidecar so far.
	registered []string
	undo       undoRecord
	changes    []change
	// leftovers are removed, with all that they hold, once the changes are made.
	leftovers []string
}

// Run makes all of the changes for one of Names, or none. It can be repeated.
func (s *Setup) Run(ctx context.Context, host string) (err error) {
	if s.userHome, err = os.UserHomeDir(); err != nil {
		return err
	}
	d := descriptors[host]
	if d.lock != nil && !s.DryRun {
		unlock, err := d.lock(ctx, s)
		if err != nil {
			return unchanged(err)
		}
		defer unlock()
	}
	if s.registered, err = s.serverCommand(d); err != nil {
		return unchanged(err)
	}
	if err := s.loadUndo(host); err != nil {
		return unchanged(err)
	}
	if err := d.plan(s); err != nil {
		return unchanged(err)
	}
	if s.DryRun {
		s.preview()
		return nil
	}
	if err := apply(slices.Concat(s.undoChanges(host), s.changes)); err != nil {
		return err
	}
	s.tidy()
	for _, c := range s.changes {
		s.say("%s %s", c.verb("Wrote", "Changed", "Removed"), c.path)
	}
	if s.Connect && len(s.changes) > 0 {
		// The earlier entry may have been written by hand, or by a connect with flags that were meant to stay.
		if earlier := s.registered[min(2, len(s.registered)):]; slices.ContainsFunc(earlier, func(arg string) bool { return !slices.Contains(s.server(), arg) }) {
			s.say("That replaced the entry that ran: %s", framing.Line(shellescape.QuoteCommand(s.registered)))
		}
		s.say("%s", d.advice)
	}
	return nil
}

func unchanged(err error) error { return fmt.Errorf("%w\nNothing was changed", err) }

func (s *Setup) say(format string, args ...any) { _, _ = fmt.Fprintf(s.Out, format+"\n", args...) }

// preview shows meshmail's entries without the lines around them, which may hold secrets.
func (s *Setup) preview() {
	for _, c := range s.changes {
		s.say("Would %s %s", c.verb("write", "change", "remove"), strings.Join(append([]string{c.path}, c.differences...), "\n  "))
	}
	for _, path := range s.leftovers {
		s.say("Would remove %s", path)
	}
}

// tidy removes what undoing has left unused. The host is disconnected even if that fails.
func (s *Setup) tidy() {
	for _, path := range s.leftovers {
		if err := os.RemoveAll(path); err != nil {
			s.say("%s is no longer used, and could not be removed: %v", path, err)
		}
	}
	if !s.Connect {
		removeEmptyDirs(s.undo.Dirs)
	}
}

// dir returns the folder that a variable names, or else one in the user's home.
func (s *Setup) dir(variable string, usual ...string) string {
	dir := cmp.Or(os.Getenv(variable), filepath.Join(s.userHome, filepath.Join(usual...)))
	absolute, _ := filepath.Abs(dir)
	return cmp.Or(absolute, dir)
}

// argv returns a meshmail command. It names the home, since hosts differ in the variables that they pass on.
func (s *Setup) argv(args ...string) []string {
	return slices.Concat([]string{s.Program}, args, []string{"--home", string(s.Home)})
}

func (s *Setup) server() []string { return append(s.argv("mcp"), s.Flags...) }

// file plans to write a file of meshmail's own, or to remove it when undoing.
func (s *Setup) file(path string, content []byte) error {
	old, err := hostfile.Read(path)
	c := change{path: path, before: old}
	if s.Connect {
		c.after, c.differences = content, []string{fmt.Sprintf("+ meshmail's own file, %d bytes", len(content))}
	}
	if err == nil && !same(c.before, c.after) {
		s.changes = append(s.changes, c)
		if _, notLink := os.Readlink(path); notLink == nil && !s.Connect {
			s.leftovers = append(s.leftovers, path) // it would lead nowhere
		}
	}
	return err
}

const byteOrderMark = "\ufeff"

// draft is a settings file while it is edited. Its text has no byte-order mark, and its last line is ended.
type draft struct {
	text    []byte
	newline string
	// marked and unended say that the file has the mark, and that its last line has no end.
	marked, unended bool
	original        *original
	differences     []string
}

// edit plans a change to a settings file of the user's.
func (s *Setup) edit(path string, edit func(*draft) error) error {
	old, err := hostfile.Read(path)
	if err != nil || old == nil && !s.Connect {
		return err
	}
	d := &draft{newline: "\n", original: s.original(path, old)}
	d.text, d.marked = bytes.CutPrefix(bytes.Clone(old), []byte(byteOrderMark))
	if bytes.Contains(old, []byte("\r\n")) {
		d.newline = "\r\n"
	}
	d.unended = len(d.text) > 0 && !bytes.HasSuffix(d.text, []byte("\n"))
	if d.unended {
		d.text = append(d.text, d.newline...)
	}
	if err := edit(d); err != nil {
		return fmt.Errorf("%s is left alone: %w", path, err)
	}
	if len(d.differences) == 0 {
		return nil
	}
	after := []byte{}
	if d.marked {
		after = append(after, byteOrderMark...)
	}
	if after = append(after, d.text...); d.unended {
		after = bytes.TrimSuffix(after, []byte(d.newline))
	}
	if len(after) == 0 && d.original.Absent {
		after = nil
	}
	s.changes = append(s.changes, change{path, old, after, d.differences})
	return nil
}

// hook is a command for a host to run at an event.
type hook struct {
	event string
	// waits makes it the waker, which runs in the background.
	waits bool
}

// hookPattern matches meshmail's hook for a host, also under the name that an earlier connect gave the program.
func (s *Setup) hookPattern(host string) string {
	names := serverName + "|" + regexp.QuoteMeta(filepath.Base(s.Program))
	if len(s.registered) > 1 && s.registered[1] == "mcp" {
		names += "|" + regexp.QuoteMeta(filepath.Base(s.registered[0]))
	}
	return `(` + names + `)'? hook ` + host + ` --home `
}

// hookEntry ends in "|| true", so that a binary that was moved or removed does not break the host.
func (s *Setup) hookEntry(host string, timeout int) object {
	return object{"type": "command", "command": shellescape.QuoteCommand(s.argv("hook", host)) + " 2>/dev/null || true", "timeout": timeout}
}

// setHooks puts hooks in the form that Claude Code, Codex and Gemini share.
func (s *Setup) setHooks(doc *settings, host string, timeout int, hooks ...hook) {
	ours := matching(s.hookPattern(host))
	groups := map[string][]object{}
	for _, h := range hooks {
		entry := s.hookEntry(host, timeout)
		if h.waits {
			// Claude Code kills a hook at its timeout, and a timer cannot go much past 24 days.
			entry["command"], entry["asyncRewake"], entry["timeout"] = shellescape.QuoteCommand(s.argv("hook", host))+" --wait", true, 24*24*3600
		}
		groups[h.event] = append(groups[h.event], entry)
	}
	for _, event := range slices.Sorted(maps.Keys(groups)) {
		doc.hookGroup([]string{"hooks", event}, ours, object{"hooks": groups[event]})
	}
}
