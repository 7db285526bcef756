package hosts

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/sidecar/client"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// A host that shares its process keeps a conversation and its server running after the window has left it, and
// tells neither. So each seat notes which terminal process shows its conversation, and gives up its name once none does.

// showing reports whether a terminal process still has its interface on screen. One that
// was quit can take seconds to end, but it puts the terminal back in line mode at once.
func (p process) showing() bool {
	if !p.running() || inputIsRedirected(p.PID) {
		return false
	}
	fd, err := unix.Open(processTerminal(p.PID), unix.O_RDONLY|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return errors.Is(err, unix.EACCES) // as after su, when the terminal is another user's
	}
	defer func() { _ = unix.Close(fd) }()
	modes, err := unix.IoctlGetTermios(fd, getTermios)
	return err == nil && modes.Lflag&unix.ICANON == 0
}

// siblings returns the host's other conversations in this folder or this terminal.
func (s *Seat) siblings() []window {
	return slices.DeleteFunc(liveWindows(s.cfg.Home, hostProcess()), func(w window) bool {
		return w.PID == os.Getpid() || w.Dir != s.window.Dir && (!w.Terminal.known() || w.Terminal != s.window.Terminal)
	})
}

// findTerminal takes the terminal that the daemon named, or else one in this folder that shows no other conversation.
// Failing that, if there is just one, it notes that this conversation may have replaced the one there. It needs mu.
func (s *Seat) findTerminal() {
	s.window.Terminal, s.window.Replaces = process{}, process{}
	if s.terminal.running() {
		s.window.Terminal = s.terminal
		return
	}
	siblings, all := s.siblings(), s.host.terminals(s.window.Dir)
	for _, terminal := range all {
		if !slices.ContainsFunc(siblings, func(w window) bool { return w.Terminal == terminal }) {
			s.window.Terminal = terminal
		}
	}
	if !s.window.Terminal.known() && len(all) == 1 {
		s.window.Replaces = all[0]
	}
}

// mayBeSubagent reports whether this server may have been started for a subagent. A host that shares
// its process starts one for each, beside its parent's, and says so only when a tool is called. It needs mu.
func (s *Seat) mayBeSubagent() bool {
	return s.host.sharesProcess() && !s.window.Terminal.known() && (s.window.Replaces.known() ||
		slices.ContainsFunc(s.siblings(), func(w window) bool { return w.Conversation != "" || s.named && w.Agent == s.cfg.Agent }))
}

// passAsSubagent keeps a subagent from the name and roles that its parent was given. It needs mu.
func (s *Seat) passAsSubagent() {
	if s.pass(); s.cfg.Invitation != nil {
		s.refusal = errors.New("the invitation has no name for a subagent: leave mail to the main conversation")
		s.window.Agent = ""
	}
	s.announce()
}

// sitAtTerminal takes the name of the terminal's window, from the conversation that was there before. It needs mu.
func (s *Seat) sitAtTerminal(ctx context.Context) error {
	if s.refusal != nil {
		return s.refusal
	}
	s.findTerminal()
	var err error
	before := s.takeOver(ctx)
	s.choice = s.choiceOf(before.Conversation)
	// The lowest free name may be that of another window, which has closed.
	if name := before.Agent; s.mayKeep(name) && s.sit(ctx, name) == nil {
		s.car.Waking.Inherit(ctx, s.window.Since)
	} else {
		err = s.sit(ctx, s.cfg.Agent)
	}
	if err != nil {
		s.window.Warning = "this window has no mail: " + err.Error()
	} else if s.terminal.known() {
		s.window.Warning = ""
	}
	s.announce()
	return err
}

// takeOver has the conversation that this one replaced, and those whose terminals have ended, give up their names.
// It returns the former. It needs mu.
func (s *Seat) takeOver(ctx context.Context) (replaced window) {
	ctx, cancel := context.WithTimeout(ctx, vacateTimeout)
	defer cancel()
	if s.window.Replaces.known() {
		s.window.Terminal, s.window.Replaces = s.window.Replaces, process{}
	}
	for _, w := range s.siblings() {
		if !w.Terminal.known() || w.Terminal != s.window.Terminal && w.Terminal.showing() {
			continue
		}
		if w.Terminal == s.window.Terminal {
			replaced = w
		}
		var answer protocol.Notice
		if c, err := client.Dial(ctx, w.Socket); err == nil {
			_ = c.Do(ctx, protocol.HostEvent, protocol.Event{Event: protocol.Hide}, &answer)
			c.Close()
		}
		for answer.Moved && ctx.Err() == nil && s.cfg.Home.HolderPID(w.Space, w.Agent) == w.PID {
			time.Sleep(linger / 5)
		}
	}
	return replaced
}

// hide moves a conversation that no terminal shows to a passing name, which an invitation does not allow. It needs mu.
func (s *Seat) hide(ctx context.Context) {
	if s.window.Hidden || s.life.Err() != nil {
		return
	}
	s.window.Hidden, s.window.Terminal = true, process{}
	if s.cfg.Invitation == nil {
		if err := s.sit(ctx, s.passingName()); err != nil {
			s.cfg.Log.Warn("a conversation that no window shows keeps its name", "err", err)
		} else if err := s.car.Inbox.Update(ctx, func(card *directory.Card) { card.Activity = "No window shows this conversation, so send it nothing." }); err != nil {
			s.cfg.Log.Debug("the roster does not say that no window shows it", "err", err)
		}
	}
	s.announce()
}

// followTerminal hides a conversation whose terminal has ended. A prompt from a person shows that it has one again. It needs mu.
func (s *Seat) followTerminal(ctx context.Context, prompted bool) {
	if !s.window.Hidden && (!s.window.Terminal.known() || s.window.Terminal.showing()) {
		return
	}
	if !prompted {
		s.hide(ctx)
		return
	}
	s.findTerminal()
	s.takeOver(ctx)
	if s.window.Hidden && s.cfg.Invitation == nil {
		passing := s.window
		s.window.Hidden, s.window.Conversation = false, "" // so that bind gives the conversation its name back
		if err := s.sit(ctx, s.cfg.Agent); err != nil {
			s.cfg.Log.Warn("this window keeps a passing name", "err", err)
		} else {
			time.AfterFunc(vacateTimeout, func() { forgetPassing(s.cfg, passing) })
		}
	}
	s.window.Hidden = false
	s.announce()
}

// subagentDelay is how long after its parent's last tool call a subagent's server may start.
const subagentDelay = time.Second

// unseen reports whether no terminal shows the conversation, which then must not be woken.
func (s *Seat) unseen() bool {
	// A server that has just started may be about to take this window over.
	searching := func(w window) bool {
		return w.Searching && w.PID != os.Getpid() && time.Since(w.Since) < searchTimeout+vacateTimeout
	}
	for s.search != nil && s.life.Err() == nil && slices.ContainsFunc(liveWindows(s.cfg.Home, hostProcess()), searching) {
		time.Sleep(linger / 5)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if terminal := s.window.Terminal; terminal.known() && (!terminal.showing() || slices.ContainsFunc(s.siblings(), func(w window) bool {
		return w.Replaces == terminal && !w.Passing && w.Since.Sub(s.active) > subagentDelay
	})) {
		s.hide(s.life)
	}
	return s.window.Hidden
}
