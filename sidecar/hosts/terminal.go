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

// A host that shares its process keeps a conversation and its server running after its terminal has left it, and
// tells neither. So each window records which terminal process shows its conversation, and gives up its name once none does.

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
func (w *Window) siblings() []windowRecord {
	return slices.DeleteFunc(liveRecords(w.cfg.Home, hostProcess()), func(rec windowRecord) bool {
		return rec.PID == os.Getpid() || rec.Dir != w.record.Dir && (!rec.Terminal.known() || rec.Terminal != w.record.Terminal)
	})
}

// findTerminal takes the terminal that the daemon named, or else one in this folder that shows no other conversation.
// Failing that, if there is just one, it records that this conversation may have replaced the one there. It needs mu.
func (w *Window) findTerminal() {
	w.record.Terminal, w.record.Replaces = process{}, process{}
	if w.terminal.running() {
		w.record.Terminal = w.terminal
		return
	}
	siblings, all := w.siblings(), w.host.terminals(w.record.Dir)
	for _, terminal := range all {
		if !slices.ContainsFunc(siblings, func(rec windowRecord) bool { return rec.Terminal == terminal }) {
			w.record.Terminal = terminal
		}
	}
	if !w.record.Terminal.known() && len(all) == 1 {
		w.record.Replaces = all[0]
	}
}

// mayBeSubagent reports whether this server may have been started for a subagent. A host that shares
// its process starts one for each, beside its parent's, and says so only when a tool is called. It needs mu.
func (w *Window) mayBeSubagent() bool {
	return w.host.sharesProcess() && !w.record.Terminal.known() && (w.record.Replaces.known() ||
		slices.ContainsFunc(w.siblings(), func(rec windowRecord) bool { return rec.Conversation != "" || w.named && rec.Agent == w.cfg.Agent }))
}

// passAsSubagent keeps a subagent from the name and roles that its parent was given. It needs mu.
func (w *Window) passAsSubagent() {
	if w.usePassingName(); w.cfg.Invitation != nil {
		w.refusal = errors.New("the invitation has no name for a subagent: leave mail to the main conversation")
		w.record.Agent = ""
	}
	w.saveRecord()
}

// takeTerminalsName takes the name that the terminal has had, from the conversation that was there before. It needs mu.
func (w *Window) takeTerminalsName(ctx context.Context) error {
	if w.refusal != nil {
		return w.refusal
	}
	w.findTerminal()
	var err error
	before := w.takeOver(ctx)
	w.choice = w.choiceOf(before.Conversation)
	// The lowest free name may be that of another window, which has closed.
	if name := before.Agent; w.mayKeep(name) && w.takeName(ctx, name) == nil {
		w.sidecar.Waking.Inherit(ctx, w.record.Since)
	} else {
		err = w.takeName(ctx, w.cfg.Agent)
	}
	if err != nil {
		w.record.Warning = "this window has no mail: " + err.Error()
	} else if w.terminal.known() {
		w.record.Warning = ""
	}
	w.saveRecord()
	return err
}

// takeOver has the conversation that this one replaced, and those whose terminals have ended, give up their names.
// It returns the former. It needs mu.
func (w *Window) takeOver(ctx context.Context) (replaced windowRecord) {
	ctx, cancel := context.WithTimeout(ctx, vacateTimeout)
	defer cancel()
	if w.record.Replaces.known() {
		w.record.Terminal, w.record.Replaces = w.record.Replaces, process{}
	}
	for _, rec := range w.siblings() {
		if !rec.Terminal.known() || rec.Terminal != w.record.Terminal && rec.Terminal.showing() {
			continue
		}
		if rec.Terminal == w.record.Terminal {
			replaced = rec
		}
		var answer protocol.Notice
		_ = callSidecar(ctx, rec.Socket, protocol.HostEvent, protocol.Event{Event: protocol.Hide}, &answer) // unanswered, it has not moved
		for answer.Moved && ctx.Err() == nil && w.cfg.Home.HolderPID(rec.Space, rec.Agent) == rec.PID {
			time.Sleep(closeDelay / 5)
		}
	}
	return replaced
}

// hide moves a conversation that no terminal shows to a passing name, which an invitation does not allow. It needs mu.
func (w *Window) hide(ctx context.Context) {
	if w.record.Hidden || w.life.Err() != nil {
		return
	}
	w.record.Hidden, w.record.Terminal = true, process{}
	if w.cfg.Invitation == nil {
		if err := w.takeName(ctx, w.passingName()); err != nil {
			w.cfg.Log.Warn("a conversation that no window shows keeps its name", "err", err)
		} else if err := w.sidecar.Inbox.Update(ctx, func(card *directory.Card) { card.Activity = "No window shows this conversation, so send it nothing." }); err != nil {
			w.cfg.Log.Debug("the roster does not say that no window shows it", "err", err)
		}
	}
	w.saveRecord()
}

// followTerminal hides a conversation whose terminal has ended. A prompt from a person shows that it has one again. It needs mu.
func (w *Window) followTerminal(ctx context.Context, prompted bool) {
	if !w.record.Hidden && (!w.record.Terminal.known() || w.record.Terminal.showing()) {
		return
	}
	if !prompted {
		w.hide(ctx)
		return
	}
	w.findTerminal()
	w.takeOver(ctx)
	if w.record.Hidden && w.cfg.Invitation == nil {
		passing := w.record
		w.record.Hidden, w.record.Conversation = false, "" // so that bind gives the conversation its name back
		if err := w.takeName(ctx, w.cfg.Agent); err != nil {
			w.cfg.Log.Warn("this window keeps a passing name", "err", err)
		} else {
			time.AfterFunc(vacateTimeout, func() { forgetPassing(w.cfg, passing) })
		}
	}
	w.record.Hidden = false
	w.saveRecord()
}

// subagentDelay is how long after its parent's last tool call a subagent's server may start.
const subagentDelay = time.Second

// offScreen reports whether no terminal shows the conversation, which then must not be woken.
func (w *Window) offScreen() bool {
	// A server that has just started may be about to take this terminal over.
	searching := func(rec windowRecord) bool {
		return rec.Searching && rec.PID != os.Getpid() && time.Since(rec.Since) < searchTimeout+vacateTimeout
	}
	for w.search != nil && w.life.Err() == nil && slices.ContainsFunc(liveRecords(w.cfg.Home, hostProcess()), searching) {
		time.Sleep(closeDelay / 5)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if terminal := w.record.Terminal; terminal.known() && (!terminal.showing() || slices.ContainsFunc(w.siblings(), func(rec windowRecord) bool {
		return rec.Replaces == terminal && !rec.Passing && rec.Since.Sub(w.active) > subagentDelay
	})) {
		w.hide(w.life)
	}
	return w.record.Hidden
}
