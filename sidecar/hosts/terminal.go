package hosts

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// A host that shares its process keeps a conversation and its server running after the window has left it, and
// tells neither. So each window notes which terminal process shows its conversation, and gives up its name once none does.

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
func (s *Window) siblings() []windowRecord {
	return slices.DeleteFunc(liveWindows(s.cfg.Home, hostProcess()), func(w windowRecord) bool {
		return w.PID == os.Getpid() || w.Dir != s.record.Dir && (!w.Terminal.known() || w.Terminal != s.record.Terminal)
	})
}

// findTerminal takes the terminal that the daemon named, or else one in this folder that shows no other conversation.
// Failing that, if there is just one, it notes that this conversation may have replaced the one there. It needs mu.
func (s *Window) findTerminal() {
	s.record.Terminal, s.record.Replaces = process{}, process{}
	if s.terminal.running() {
		s.record.Terminal = s.terminal
		return
	}
	siblings, all := s.siblings(), s.host.terminals(s.record.Dir)
	for _, terminal := range all {
		if !slices.ContainsFunc(siblings, func(w windowRecord) bool { return w.Terminal == terminal }) {
			s.record.Terminal = terminal
		}
	}
	if !s.record.Terminal.known() && len(all) == 1 {
		s.record.Replaces = all[0]
	}
}

// mayBeSubagent reports whether this server may have been started for a subagent. A host that shares
// its process starts one for each, beside its parent's, and says so only when a tool is called. It needs mu.
func (s *Window) mayBeSubagent() bool {
	return s.host.sharesProcess() && !s.record.Terminal.known() && (s.record.Replaces.known() ||
		slices.ContainsFunc(s.siblings(), func(w windowRecord) bool { return w.Conversation != "" || s.named && w.Agent == s.cfg.Agent }))
}

// passAsSubagent keeps a subagent from the name and roles that its parent was given. It needs mu.
func (s *Window) passAsSubagent() {
	if s.usePassingName(); s.cfg.Invitation != nil {
		s.refusal = errors.New("the invitation has no name for a subagent: leave mail to the main conversation")
		s.record.Agent = ""
	}
	s.saveRecord()
}

// takeTerminalsName takes the name of the terminal's window, from the conversation that was there before. It needs mu.
func (s *Window) takeTerminalsName(ctx context.Context) error {
	if s.refusal != nil {
		return s.refusal
	}
	s.findTerminal()
	var err error
	before := s.takeOver(ctx)
	s.choice = s.choiceOf(before.Conversation)
	// The lowest free name may be that of another window, which has closed.
	if name := before.Agent; s.mayKeep(name) && s.takeName(ctx, name) == nil {
		s.sidecar.Waking.Inherit(ctx, s.record.Since)
	} else {
		err = s.takeName(ctx, s.cfg.Agent)
	}
	if err != nil {
		s.record.Warning = "this window has no mail: " + err.Error()
	} else if s.terminal.known() {
		s.record.Warning = ""
	}
	s.saveRecord()
	return err
}

// takeOver has the conversation that this one replaced, and those whose terminals have ended, give up their names.
// It returns the former. It needs mu.
func (s *Window) takeOver(ctx context.Context) (replaced windowRecord) {
	ctx, cancel := context.WithTimeout(ctx, vacateTimeout)
	defer cancel()
	if s.record.Replaces.known() {
		s.record.Terminal, s.record.Replaces = s.record.Replaces, process{}
	}
	for _, w := range s.siblings() {
		if !w.Terminal.known() || w.Terminal != s.record.Terminal && w.Terminal.showing() {
			continue
		}
		if w.Terminal == s.record.Terminal {
			replaced = w
		}
		var answer protocol.Notice
		_ = callSidecar(ctx, w.Socket, protocol.HostEvent, protocol.Event{Event: protocol.Hide}, &answer) // unanswered, it has not moved
		for answer.Moved && ctx.Err() == nil && s.cfg.Home.HolderPID(w.Space, w.Agent) == w.PID {
			time.Sleep(closeDelay / 5)
		}
	}
	return replaced
}

// hide moves a conversation that no terminal shows to a passing name, which an invitation does not allow. It needs mu.
func (s *Window) hide(ctx context.Context) {
	if s.record.Hidden || s.life.Err() != nil {
		return
	}
	s.record.Hidden, s.record.Terminal = true, process{}
	if s.cfg.Invitation == nil {
		if err := s.takeName(ctx, s.passingName()); err != nil {
			s.cfg.Log.Warn("a conversation that no window shows keeps its name", "err", err)
		} else if err := s.sidecar.Inbox.Update(ctx, func(card *directory.Card) { card.Activity = "No window shows this conversation, so send it nothing." }); err != nil {
			s.cfg.Log.Debug("the roster does not say that no window shows it", "err", err)
		}
	}
	s.saveRecord()
}

// followTerminal hides a conversation whose terminal has ended. A prompt from a person shows that it has one again. It needs mu.
func (s *Window) followTerminal(ctx context.Context, prompted bool) {
	if !s.record.Hidden && (!s.record.Terminal.known() || s.record.Terminal.showing()) {
		return
	}
	if !prompted {
		s.hide(ctx)
		return
	}
	s.findTerminal()
	s.takeOver(ctx)
	if s.record.Hidden && s.cfg.Invitation == nil {
		passing := s.record
		s.record.Hidden, s.record.Conversation = false, "" // so that bind gives the conversation its name back
		if err := s.takeName(ctx, s.cfg.Agent); err != nil {
			s.cfg.Log.Warn("this window keeps a passing name", "err", err)
		} else {
			time.AfterFunc(vacateTimeout, func() { forgetPassing(s.cfg, passing) })
		}
	}
	s.record.Hidden = false
	s.saveRecord()
}

// subagentDelay is how long after its parent's last tool call a subagent's server may start.
const subagentDelay = time.Second

// offScreen reports whether no terminal shows the conversation, which then must not be woken.
func (s *Window) offScreen() bool {
	// A server that has just started may be about to take this window over.
	searching := func(w windowRecord) bool {
		return w.Searching && w.PID != os.Getpid() && time.Since(w.Since) < searchTimeout+vacateTimeout
	}
	for s.search != nil && s.life.Err() == nil && slices.ContainsFunc(liveWindows(s.cfg.Home, hostProcess()), searching) {
		time.Sleep(closeDelay / 5)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if terminal := s.record.Terminal; terminal.known() && (!terminal.showing() || slices.ContainsFunc(s.siblings(), func(w windowRecord) bool {
		return w.Replaces == terminal && !w.Passing && w.Since.Sub(s.active) > subagentDelay
	})) {
		s.hide(s.life)
	}
	return s.record.Hidden
}
