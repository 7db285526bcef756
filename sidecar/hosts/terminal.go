package hosts

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/meshmail/meshmail/sidecar/client"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// Codex keeps a thread and its server running after /new or /quit, and tells neither of it. So each
// seat notes which terminal process shows its thread, and gives up its name once none does.

// siblings returns the host's other windows in this folder.
func (s *Seat) siblings() []window {
	return slices.DeleteFunc(liveWindows(s.cfg.Home, hostProcess()), func(w window) bool { return w.PID == os.Getpid() || w.Dir != s.window.Dir })
}

// findTerminal takes a terminal in this folder that shows no other thread. Failing that, if there
// is just one, it notes that this thread may have replaced the one there. It needs mu.
func (s *Seat) findTerminal() {
	siblings, all := s.siblings(), s.host.terminals(s.window.Dir)
	s.window.Terminal, s.window.Replaces = 0, 0
	for _, pid := range all {
		if !slices.ContainsFunc(siblings, func(w window) bool { return w.Terminal == pid }) {
			s.window.Terminal = pid
		}
	}
	if s.window.Terminal == 0 && len(all) == 1 {
		s.window.Replaces = all[0]
	}
}

// takeOver has the thread that this one replaced, and those whose terminals have ended, give up their names. It needs mu.
func (s *Seat) takeOver(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, vacateTimeout)
	defer cancel()
	if s.window.Replaces != 0 {
		s.window.Terminal, s.window.Replaces = s.window.Replaces, 0
	}
	for _, w := range s.siblings() {
		if w.Terminal == 0 || w.Terminal != s.window.Terminal && showing(w.Terminal) {
			continue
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
}

// hide moves a thread that no terminal shows to a passing name. It needs mu.
func (s *Seat) hide(ctx context.Context) {
	if s.window.Hidden || s.life.Err() != nil {
		return
	}
	s.window.Hidden, s.window.Terminal = true, 0
	if s.automatic {
		if err := s.sit(ctx, s.passingName()); err != nil {
			s.cfg.Log.Warn("a thread that no window shows keeps its name", "err", err)
		}
	}
	s.announce()
}

// followTerminal hides a thread whose terminal has ended. A prompt from a person shows that it has one again. It needs mu.
func (s *Seat) followTerminal(ctx context.Context, prompted bool) {
	s.active = time.Now()
	if !s.window.Hidden && (s.window.Terminal == 0 || showing(s.window.Terminal)) {
		return
	}
	if !prompted {
		s.hide(ctx)
		return
	}
	s.findTerminal()
	s.takeOver(ctx)
	if s.window.Hidden && s.automatic {
		passing := s.window
		s.window.Hidden, s.window.Conversation = false, "" // so that bind gives the conversation its name back
		time.AfterFunc(vacateTimeout, func() { forgetPassing(s.cfg, passing) })
		if err := s.sit(ctx, ""); err != nil {
			s.cfg.Log.Warn("this window keeps a passing name", "err", err)
		}
	}
	s.window.Hidden = false
	s.announce()
}

// subagentDelay is how long after its parent's last hook a subagent's server may start.
const subagentDelay = time.Second

// unseen reports whether no terminal shows the thread, which then must not be woken.
func (s *Seat) unseen() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if terminal := s.window.Terminal; terminal != 0 && (!showing(terminal) || slices.ContainsFunc(s.siblings(), func(w window) bool {
		return w.Replaces == terminal && !w.Passing && w.Since.Sub(s.active) > subagentDelay
	})) {
		s.hide(s.life)
	}
	return s.window.Hidden
}
