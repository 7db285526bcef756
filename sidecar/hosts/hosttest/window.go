//go:build hosts

package hosttest

import (
	"crypto/rand"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

// patience is longer than meshtest's, since a host can take a minute to start on a busy machine.
const patience = 3 * time.Minute

// Eventually waits for something that a host has to do. It looks seldom, to leave the host the processor.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(patience); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatalf("gave up waiting: %s", what)
		}
	}
}

// Window is a host's terminal interface under tmux.
type Window struct {
	h      *Host
	socket string
}

// Open starts the host's terminal interface, and waits until it takes a prompt.
func (h *Host) Open(args ...string) *Window {
	h.T.Helper()
	w := &Window{h, filepath.Join(h.Home, "tmux-"+rand.Text()[:6])}
	w.tmux(append([]string{"-f", "/dev/null", "new-session", "-d", "-x", "160", "-y", "50", Bin(h.Name)}, args...)...)
	h.T.Cleanup(func() {
		if screen, err := h.Command(tool("tmux"), "-S", w.socket, "capture-pane", "-p").Output(); err == nil && h.T.Failed() {
			h.T.Logf("the screen of %s:\n%s", h.Name, regexp.MustCompile(`\s*\n`).ReplaceAll(screen, []byte("\n")))
		}
	})
	Eventually(h.T, h.Name+" is ready", func() bool {
		screen := w.Screen()
		if h.question != "" && strings.Contains(screen, h.question) {
			time.Sleep(500 * time.Millisecond) // it ignores keys at first
			w.tmux("send-keys", "Down", "Enter")
			return false
		}
		return strings.Contains(screen, h.ready) && (h.started == nil || h.started(h))
	})
	return w
}

func (w *Window) tmux(args ...string) {
	w.h.Run(tool("tmux"), append([]string{"-u", "-S", w.socket}, args...)...)
}

// Screen returns what the window shows, which is nothing once it has closed.
func (w *Window) Screen() string {
	screen, _ := w.h.Command(tool("tmux"), "-u", "-S", w.socket, "capture-pane", "-p").Output()
	return string(screen)
}

// Shows reports whether text is on screen.
func (w *Window) Shows(text string) bool { return strings.Contains(w.Screen(), text) }

// press is for a window that may have closed.
func (w *Window) press(keys ...string) {
	_ = w.h.Command(tool("tmux"), append([]string{"-S", w.socket, "send-keys"}, keys...)...).Run()
}

// Enter types a line and enters it, until done holds. A host drops keys while it starts a
// conversation, and takes an Enter that follows other keys closely as part of a paste.
func (w *Window) Enter(line string, done func() bool) {
	w.h.T.Helper()
	before, typed := strings.Count(w.Screen(), line), time.Time{}
	Eventually(w.h.T, line+" is on screen", func() bool {
		if strings.Count(w.Screen(), line) > before {
			return true
		}
		if time.Since(typed) > 3*time.Second {
			w.press("C-u")
			w.press("-l", line)
			typed = time.Now()
		}
		return false
	})
	pressed := time.Now()
	Eventually(w.h.T, line+" takes effect", func() bool {
		if done() {
			return true
		}
		if time.Since(pressed) > 400*time.Millisecond {
			w.press("Enter")
			pressed = time.Now()
		}
		return false
	})
}

// Type enters a prompt, and waits until the model has it.
func (w *Window) Type(text string) {
	w.h.T.Helper()
	w.Enter(text, func() bool { return w.h.Saw(text) })
}

// Quit ends the host as its user would, and waits until the window has closed.
func (w *Window) Quit() {
	w.h.T.Helper()
	w.Enter(w.h.quit, func() bool { return w.h.Command(tool("tmux"), "-S", w.socket, "has-session").Run() != nil })
}

// Compact has the host replace the conversation with a summary.
func (w *Window) Compact() {
	w.h.T.Helper()
	before := len(w.h.Requests())
	w.Enter(w.h.compact, func() bool { return len(w.h.Requests()) > before })
	Eventually(w.h.T, "the conversation is compacted", func() bool { return w.Shows(w.h.compacted) })
	w.AwaitIdle()
}

// AwaitIdle waits until the screen shows no turn under way, during which a host refuses some commands.
func (w *Window) AwaitIdle() {
	w.h.T.Helper()
	Eventually(w.h.T, "the turn ends", func() bool { return !w.Shows(w.h.busy) })
}
