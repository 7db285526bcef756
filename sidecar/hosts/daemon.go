package hosts

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/meshmail/meshmail/sidecar"
)

// A host's daemon starts the servers and shell commands of all its windows, each with the environment of
// the window that started the daemon. A name from there would give its mail to a window that was never given
// it. So those variables are dropped, and a server asks the daemon which terminal it serves, and reads that one's.

// Configure returns the settings, and the path of the invitation, that result from more variables, given as NAME=VALUE.
type Configure func(variables []string) (cfg sidecar.Config, creds string, err error)

// location is where a daemon says that a server is used. It is zero if the daemon does not know the server yet.
type location struct {
	conversation string
	terminal     process
	// passing says that the conversation is a subagent's, or an aside.
	passing bool
	// background says that the terminal may have started it beside the conversation that it shows.
	background bool
}

// locationQuery describes a server to its daemon.
type locationQuery struct {
	// mark ends the version that the server gave, and no other's.
	mark, dir string
	// caller is the conversation that has called a tool, if one has.
	caller string
	// shown has the terminal of each conversation that is on screen, and so has a server already.
	shown map[string]process
}

// search is a window's attempt to find its location.
type search struct {
	mark   string
	caller atomic.Value
	done   chan struct{}
}

// searchTimeout is how long a daemon gets to list a conversation that it is starting.
const searchTimeout = 10 * time.Second

// windowVariables returns the entries of env that can differ between windows. The home cannot: hooks find sidecars by it.
func windowVariables(env []string) []string {
	return slices.DeleteFunc(env, func(v string) bool {
		return !strings.HasPrefix(v, "MESHMAIL_") || strings.HasPrefix(v, "MESHMAIL_HOME=") || strings.HasSuffix(v, "=")
	})
}

// DaemonVariables returns the variables, as NAME=VALUE, that this process has only from a host's daemon.
func DaemonVariables(home sidecar.Home) []string {
	own, shared := windowVariables(os.Environ()), []string(nil)
	for _, d := range descriptors {
		if len(own) == 0 || d.underDaemon == nil {
			continue
		}
		if d.underDaemon() {
			shared = processEnv(hostProcess())
		} else if conversation := os.Getenv(d.sessionVariable); conversation != "" {
			// A shell command may be far from the daemon, or in a sandbox that hides it.
			for _, host := range hostsWithWindows(home) {
				for _, rec := range readRecords(home, host) {
					if rec.Conversation == conversation {
						shared = append(shared, rec.DaemonVariables...)
					}
				}
			}
		}
	}
	return slices.DeleteFunc(own, func(v string) bool { return !slices.Contains(shared, v) })
}

// Version returns the version that the server should give. Under a daemon it is marked, for the search.
func (w *Window) Version(version string) string {
	if w.search == nil {
		return version
	}
	return version + w.search.mark
}

// findLocation stands by until the daemon has said where this server is used, which it can only once the server has answered it. It needs mu.
func (w *Window) findLocation(ctx context.Context, configure Configure) error {
	w.record.Searching, w.record.DaemonVariables = true, windowVariables(processEnv(hostProcess()))
	if err := w.deferName(ctx); err != nil {
		return err
	}
	w.search = &search{mark: "+" + rand.Text(), done: make(chan struct{})}
	w.background.Go(func() {
		defer close(w.search.done)
		found, err := w.askDaemon()
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.life.Err() != nil {
			return
		}
		if err != nil {
			w.guessLocation(found, err)
		} else if found.conversation != "" {
			w.takeLocation(found, configure)
		}
		w.record.Searching = false
		w.saveRecord()
	})
	return nil
}

func (w *Window) askDaemon() (location, error) {
	ctx, cancel := context.WithTimeout(w.life, searchTimeout)
	defer cancel()
	q := locationQuery{mark: w.search.mark}
	q.dir, _ = os.Getwd()
	for pause := 10 * time.Millisecond; ctx.Err() == nil; pause = min(2*pause, 200*time.Millisecond) {
		q.caller, _ = w.search.caller.Load().(string)
		q.shown = map[string]process{}
		for _, rec := range liveRecords(w.cfg.Home, hostProcess()) {
			if rec.Terminal.showing() {
				q.shown[rec.Conversation] = rec.Terminal
			}
		}
		if found, err := w.host.locate(ctx, q); err != nil || found.conversation != "" {
			return found, err
		}
		time.Sleep(pause)
	}
	return location{}, ctx.Err()
}

// awaitLocation holds a conversation's tool call until the search has ended.
func (w *Window) awaitLocation(conversation string) {
	if w.search != nil {
		w.search.caller.Store(conversation)
		<-w.search.done
	}
}

// takeLocation takes on the settings of the terminal, and then its name. It needs mu.
func (w *Window) takeLocation(found location, configure Configure) {
	if variables := windowVariables(processEnv(found.terminal.PID)); len(variables) > 0 {
		cfg, creds, err := configure(variables)
		if err != nil {
			w.refusal = fmt.Errorf("this window has no mail until it is started with other settings: %w", err)
			w.record.Warning = w.refusal.Error()
			return
		}
		w.configure(cfg, creds)
	}
	switch w.terminal = found.terminal; {
	case found.passing, found.background && w.cfg.Invitation != nil:
		w.passAsSubagent()
	case found.background:
		w.record.Conversation = found.conversation
		w.hide(w.life) // until a person prompts it
	case w.ensureName(w.life) == nil:
		w.bind(w.life, found.conversation)
	}
}

// guessLocation goes on without the daemon's word. A guess may be wrong, so no window's variables are used. It needs mu.
func (w *Window) guessLocation(found location, cause error) {
	w.cfg.Log.Debug("the host did not say which window this is", "err", cause)
	variables := w.record.DaemonVariables
	for _, terminal := range w.host.terminals(w.record.Dir) {
		variables = slices.Concat(variables, windowVariables(processEnv(terminal.PID)))
	}
	if len(variables) > 0 {
		name, _, _ := strings.Cut(variables[len(variables)-1], "=")
		w.record.Warning = fmt.Sprintf("%s and its like are not used here, since %s did not say which window this is (%v). %s",
			name, w.host.name, cause, w.host.withoutDaemon)
		w.cfg.Log.Warn(w.record.Warning)
	}
	if w.findTerminal(); found.passing {
		w.passAsSubagent()
	} else if !errors.Is(cause, context.DeadlineExceeded) && !w.mayBeSubagent() {
		_ = w.ensureName(w.life) // which leaves a warning, and is tried again
	}
}
