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
// it. So those variables are dropped, and a window asks the daemon for its window and reads that one's own.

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
				for _, w := range readWindows(home, host) {
					if w.Conversation == conversation {
						shared = append(shared, w.DaemonVariables...)
					}
				}
			}
		}
	}
	return slices.DeleteFunc(own, func(v string) bool { return !slices.Contains(shared, v) })
}

// Version returns the version that the server should give. Under a daemon it is marked, for the search.
func (s *Window) Version(version string) string {
	if s.search == nil {
		return version
	}
	return version + s.search.mark
}

// findLocation stands by until the daemon has said where this server is used, which it can only once the server has answered it. It needs mu.
func (s *Window) findLocation(ctx context.Context, configure Configure) error {
	s.record.Searching, s.record.DaemonVariables = true, windowVariables(processEnv(hostProcess()))
	if err := s.deferName(ctx); err != nil {
		return err
	}
	s.search = &search{mark: "+" + rand.Text(), done: make(chan struct{})}
	s.background.Go(func() {
		defer close(s.search.done)
		found, err := s.askDaemon()
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.life.Err() != nil {
			return
		}
		if err != nil {
			s.guessLocation(found, err)
		} else if found.conversation != "" {
			s.takeLocation(found, configure)
		}
		s.record.Searching = false
		s.saveRecord()
	})
	return nil
}

func (s *Window) askDaemon() (location, error) {
	ctx, cancel := context.WithTimeout(s.life, searchTimeout)
	defer cancel()
	q := locationQuery{mark: s.search.mark}
	q.dir, _ = os.Getwd()
	for pause := 10 * time.Millisecond; ctx.Err() == nil; pause = min(2*pause, 200*time.Millisecond) {
		q.caller, _ = s.search.caller.Load().(string)
		q.shown = map[string]process{}
		for _, w := range liveWindows(s.cfg.Home, hostProcess()) {
			if w.Terminal.showing() {
				q.shown[w.Conversation] = w.Terminal
			}
		}
		if found, err := s.host.locate(ctx, q); err != nil || found.conversation != "" {
			return found, err
		}
		time.Sleep(pause)
	}
	return location{}, ctx.Err()
}

// awaitLocation holds a conversation's tool call until the search has ended.
func (s *Window) awaitLocation(conversation string) {
	if s.search != nil {
		s.search.caller.Store(conversation)
		<-s.search.done
	}
}

// takeLocation takes on the settings of the window, and then its name. It needs mu.
func (s *Window) takeLocation(found location, configure Configure) {
	if variables := windowVariables(processEnv(found.terminal.PID)); len(variables) > 0 {
		cfg, creds, err := configure(variables)
		if err != nil {
			s.refusal = fmt.Errorf("this window has no mail until it is started with other settings: %w", err)
			s.record.Warning = s.refusal.Error()
			return
		}
		s.configure(cfg, creds)
	}
	switch s.terminal = found.terminal; {
	case found.passing, found.background && s.cfg.Invitation != nil:
		s.passAsSubagent()
	case found.background:
		s.record.Conversation = found.conversation
		s.hide(s.life) // until a person prompts it
	case s.ensureName(s.life) == nil:
		s.bind(s.life, found.conversation)
	}
}

// guessLocation goes on without the daemon's word. A guess may be wrong, so no window's variables are used. It needs mu.
func (s *Window) guessLocation(found location, cause error) {
	s.cfg.Log.Debug("the host did not say which window this is", "err", cause)
	variables := s.record.DaemonVariables
	for _, terminal := range s.host.terminals(s.record.Dir) {
		variables = slices.Concat(variables, windowVariables(processEnv(terminal.PID)))
	}
	if len(variables) > 0 {
		name, _, _ := strings.Cut(variables[len(variables)-1], "=")
		s.record.Warning = fmt.Sprintf("%s and its like are not used here, since %s did not say which window this is (%v). %s",
			name, s.host.name, cause, s.host.withoutDaemon)
		s.cfg.Log.Warn(s.record.Warning)
	}
	if s.findTerminal(); found.passing {
		s.passAsSubagent()
	} else if !errors.Is(cause, context.DeadlineExceeded) && !s.mayBeSubagent() {
		_ = s.ensureName(s.life) // which leaves a warning, and is tried again
	}
}
