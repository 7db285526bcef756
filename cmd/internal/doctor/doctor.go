// Package doctor finds what is wrong with a machine's mesh, and changes nothing.
// [Examine] makes every check, and returns each finding with the command that mends it.
package doctor

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/meshmail/meshmail/executor/cli"
	"github.com/meshmail/meshmail/sidecar"
	"github.com/meshmail/meshmail/sidecar/hosts"
)

// Level says how much a finding matters.
type Level string

// Only a Problem is a fault.
const (
	OK      Level = "ok"
	Note    Level = "note"
	Problem Level = "problem"
)

// Finding is one thing that was looked at.
type Finding struct {
	Level Level  `json:"level"`
	Check string `json:"check"`
	Text  string `json:"text"`
	// Mend is a shell command.
	Mend string `json:"mend,omitempty"`
}

// Config is what to examine.
type Config struct {
	sidecar.Config
	// Creds is the path of the invitation, if one was given.
	Creds string
	// Meshmail starts a command that acts on the same home.
	Meshmail string
	// Stalled is how long a message may wait, and LeastFree how many bytes the disk should have.
	Stalled   time.Duration
	LeastFree uint64
}

type doctor struct {
	Config
	findings []Finding
}

func (d *doctor) find(level Level, check, mend, format string, args ...any) {
	d.findings = append(d.findings, Finding{level, check, fmt.Sprintf(format, args...), mend})
}

// command returns a meshmail command in the examined space.
func (d *doctor) command(args ...string) string {
	return d.Meshmail + " " + shellescape.QuoteCommand(append(args, "--space", d.Space))
}

// Examine makes every check.
func Examine(ctx context.Context, cfg Config) []Finding {
	d := &doctor{Config: cfg}
	d.disk()
	if o := d.connect(ctx); o != nil {
		d.space(ctx, o)
		o.Close()
	}
	for _, host := range hosts.Names() {
		d.host(ctx, host)
	}
	d.executors()
	return d.findings
}

func (d *doctor) host(ctx context.Context, name string) {
	in, err := hosts.Inspect(name)
	words := append([]string{"connect", name}, in.Setup.Flags...)
	if in.Setup.TrimContext {
		words = append(words, "--trim-context")
	}
	connect := d.Meshmail + " " + shellescape.QuoteCommand(words)
	switch {
	case err != nil:
		d.find(Problem, name, connect, "%v; correct that file first", err)
	case !in.Installed && (in.Setup.Connect || in.Faults != nil):
		d.find(Note, name, d.Meshmail+" disconnect "+name, "it is connected, and is not on PATH")
	case !in.Installed:
	case in.Faults != nil:
		d.find(Problem, name, connect, "%s", strings.Join(in.Faults, "; "))
	case !in.Setup.Connect:
		d.find(Note, name, connect, "it is installed, and not connected")
	case in.Setup.Home != d.Home:
		d.find(Problem, name, connect, "it uses the home %s, so its agents are not in this mesh", in.Setup.Home)
	case d.hostInvited(ctx, name, in.Setup.Flags) && in.Obstacles == nil:
		d.find(OK, name, "", "its tools are registered, and its hooks or plugin are in place")
	}
	if in.Installed {
		for _, o := range in.Obstacles {
			d.find(Problem, name, o.Mend, "%s", o.Text)
		}
		for _, o := range in.ShellLimits {
			d.find(Note, name, o.Mend, "%s", o.Text)
		}
	}
}

// hostInvited reports false if a host was connected with an invitation that does not work.
func (d *doctor) hostInvited(ctx context.Context, name string, flags []string) bool {
	for _, flag := range flags {
		if path, ok := strings.CutPrefix(flag, "--creds="); ok {
			conn := d.invited(ctx, name, path, "")
			if conn == nil {
				return false
			}
			conn.Close()
		}
	}
	return true
}

func (d *doctor) executors() {
	usable := cli.Executor{Env: os.Environ()}.Installed()
	if len(usable) == 0 {
		d.find(Note, "executors", "npm install -g @anthropic-ai/claude-code", "no agent CLI that a worker or plan can run is on PATH")
		return
	}
	d.find(OK, "executors", "", "workers and plans can run %s; their logins are not checked", strings.Join(usable, ", "))
}
