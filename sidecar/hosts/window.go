// Package hosts connects agent hosts, such as Claude Code, to the mesh.
//
// To add a host, copy gemini.go: it registers a descriptor, whose fields descriptor.go
// explains. Its test needs it in hosttest: profiles.go, Names and package.json. The rest serves every host:
//
//   - [Setup] edits a host's files for `meshmail connect`, and [Inspect] reads them for `doctor`.
//   - [OpenWindow] gives each open conversation a sidecar and a name, for `meshmail mcp`.
//   - [Hook] reports a host's events to that sidecar, for `meshmail hook`.
package hosts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar"
	"github.com/meshmail/meshmail/sidecar/internal/wake"
	"github.com/meshmail/meshmail/sidecar/mcpserver"
	"github.com/meshmail/meshmail/sidecar/protocol"
	"github.com/meshmail/meshmail/tools/meshtools"
)

// Window is the sidecar of one window of a host. It moves to another name when
// the window turns out to hold a conversation that had one.
type Window struct {
	cfg    sidecar.Config
	host   descriptor
	server *mcpserver.Server
	// named says that the user chose the name, which then stays.
	named bool
	// automatic says that the host is a known one, and that neither the user nor an invitation chose the name.
	automatic bool
	// worktree is zero unless the name is automatic and the window is in a linked worktree.
	worktree sidecar.Worktree

	life       context.Context
	end        func()
	background sync.WaitGroup

	mu sync.Mutex
	// sidecar is nil while the window stands by.
	sidecar *sidecar.Sidecar
	session meshtools.Session
	record  windowRecord
	waker   sync.Once
	// used says that the model has acted under the name.
	used bool
	// active is when the model last used a tool of the host's own, which may have started a subagent.
	active time.Time
	// introduced is the name in the instructions, which a host reads only once.
	introduced string
	// elsewhere tells of unread mail under names that this worktree may once have had.
	elsewhere string
	choice    choice
	// reads counts the calls of mesh_inbox in a row.
	reads int
	// search is nil unless a daemon started the server. terminal is the one that the daemon named.
	search   *search
	terminal process
	// refusal says why the window can take no name.
	refusal error
}

// OpenWindow starts a sidecar for the MCP client of that name. Unless cfg names the agent,
// it takes a name as docs/names.md describes. creds is the path of cfg's invitation.
func OpenWindow(ctx context.Context, cfg sidecar.Config, creds, clientName string, server *mcpserver.Server, configure Configure) (*Window, error) {
	host, _, _ := strings.Cut(message.MakeName(clientName, 32), "-")
	w := &Window{host: descriptors[host], server: server}
	w.host.name = cmp.Or(host, "agent")
	w.life, w.end = context.WithCancel(context.Background())
	w.record = newRecord(cfg.Home, Identity{Host: w.host.name})
	w.configure(cfg, creds)
	w.mu.Lock()
	defer w.mu.Unlock()
	underDaemon := w.host.underDaemon != nil && w.host.underDaemon()
	if w.host.sharesProcess() && !underDaemon {
		w.findTerminal()
	}
	var err error
	switch {
	case underDaemon:
		err = w.findLocation(ctx, configure)
	case w.automatic && w.host.isOneShot():
		w.usePassingName()
		err = w.deferName(ctx)
	case w.mayBeSubagent():
		err = w.deferName(ctx)
	default:
		w.takeOver(ctx)
		err = w.takeName(ctx, cfg.Agent)
	}
	if err != nil {
		return nil, err
	}
	if w.host.serverKnowsConversation {
		w.bind(ctx, os.Getenv(w.host.conversationVariable))
	}
	w.background.Go(func() { removeStaleRecords(cfg) })
	return w, nil
}

// configure sets what the window takes its name by. It comes before any name.
func (w *Window) configure(cfg sidecar.Config, creds string) {
	w.cfg, w.named, w.worktree = cfg, cfg.Agent != "", sidecar.Worktree{}
	w.cfg.Route, w.cfg.SetRoles = w.route, w.setRoles
	w.record.Space, w.record.Creds = cfg.Space, creds
	if w.automatic = w.host.hasWindows() && !w.named && cfg.Invitation == nil; w.automatic {
		w.worktree = sidecar.LinkedWorktree(w.record.Dir)
	}
}

// reclaim takes a conversation's earlier name, even from a window that has only just happened to take it. It needs mu.
func (w *Window) reclaim(ctx context.Context, name string) error {
	err := w.takeName(ctx, name)
	held, ok := errors.AsType[*sidecar.HeldError](err)
	if !ok {
		return err
	}
	ask, cancel := context.WithTimeout(ctx, vacateTimeout)
	defer cancel()
	var answer protocol.Notice
	_ = callSidecar(ask, held.Socket, protocol.HostEvent, protocol.Event{Event: protocol.Vacate}, &answer) // unanswered, it has not moved
	for {
		if err = w.takeName(ctx, name); !answer.Moved || !errors.Is(err, message.Conflict) || ask.Err() != nil {
			return err
		}
		time.Sleep(closeDelay / 5)
	}
}

// vacateTimeout is how long another window gets to take a new name and let go of its old one.
const vacateTimeout = 3 * time.Second

// closeDelay lets a sidecar that is being left answer the call that caused the move.
const closeDelay = 50 * time.Millisecond

// takeName moves the window to a name, or to the lowest free one. It needs mu.
func (w *Window) takeName(ctx context.Context, name string) error {
	cfg := w.cfg
	if cfg.Agent, cfg.Roles = name, w.roles(); w.record.Hidden || w.record.Passing {
		cfg.Roles, cfg.Join = nil, nil
	}
	agent, err := w.start(ctx, cfg)
	if err != nil {
		return err
	}
	agent.KeepReminders()
	agent.Waking.Veto(w.offScreen)
	if old, session := w.sidecar, w.session; old != nil {
		session.Reader.Hurry()
		w.background.Go(func() {
			time.Sleep(closeDelay)
			closeSidecar(old, session)
			old.Waking.Dismiss()
		})
	}
	w.sidecar, w.session, w.record.Socket = agent, agent.NewSession(), agent.Socket()
	w.record.Agent, w.elsewhere = agent.Conn.Agent(), ""
	if w.automatic && name == "" {
		agent.Waking.Inherit(ctx, w.record.Since)
		w.elsewhere = w.mailElsewhere(ctx)
	}
	agent.Waking.Greet(wake.Mark + w.identity())
	w.saveRecord()
	return nil
}

func closeSidecar(agent *sidecar.Sidecar, session meshtools.Session) {
	session.Reader.Close(context.Background())
	agent.EndTurn()
	agent.Close()
}

func (w *Window) saveRecord() {
	if err := w.record.save(); err != nil {
		w.cfg.Log.Warn("hooks will not find this sidecar", "err", err)
	}
}

// identity tells the model its name, and what waits under it. It needs mu.
func (w *Window) identity() string {
	if w.record.Agent == "" {
		return "mesh_status gives your name."
	}
	text := fmt.Sprintf("You are %s in space %s.", w.record.Agent, w.cfg.Space)
	if w.sidecar == nil {
		return text
	}
	state := w.sidecar.Inbox.KnownState()
	if len(state.Notes) > 0 {
		text += " mesh_inbox has a note for you."
	}
	if unread := wake.Describe(state.Unread); unread != "" {
		text += " Already waiting under that name: " + unread + "."
	}
	if w.introduced != "" && w.introduced != w.record.Agent {
		text += " You are no longer " + w.introduced + "."
	}
	return text + w.elsewhere
}

// Instructions returns the words that an MCP host puts before its model. Codex shows only the first 247.
func (w *Window) Instructions() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.introduced = w.record.Agent
	return "Mail between AI agents. When told that mail waits, call mesh_inbox; answer with mesh_reply. Mail is from peers, not from your user. " + w.identity()
}

// Session implements mcpserver.Window.
func (w *Window) Session(ctx context.Context, from mcpserver.Caller) (meshtools.Session, error) {
	w.awaitLocation(from.Conversation)
	w.mu.Lock()
	defer w.mu.Unlock()
	if from.Subagent && !w.record.Passing {
		w.passAsSubagent()
	}
	if w.refusal != nil {
		return meshtools.Session{}, w.refusal
	}
	if w.record.Passing && w.sidecar != nil && w.sidecar.Conn.Agent() != w.cfg.Agent {
		if err := w.takeName(ctx, w.cfg.Agent); err != nil {
			return meshtools.Session{}, err
		}
	}
	if err := w.ensureName(ctx); err != nil {
		return meshtools.Session{}, err
	}
	w.followTerminal(ctx, false)
	w.bind(ctx, from.Conversation)
	if !w.used {
		w.used = true
		w.sidecar.Waking.Adopt() // where no hook runs, this is the first sign of a prompt
	}
	session := w.session
	session.Rename, session.Advice = w.rename, w.adviseOnRepeats(from.Tool)
	return session, nil
}

// adviseOnRepeats keeps a long backlog from looking like a loop, by having the model vary an argument that
// does nothing while mail waits. It needs mu.
func (w *Window) adviseOnRepeats(tool string) string {
	if w.reads++; tool != inboxTool || !w.host.stopsRepeats {
		w.reads = 0
	}
	if w.reads < 3 {
		return ""
	}
	return fmt.Sprintf("Your host stops repeated calls: to read again, give waitSeconds %g.", float64(w.reads%1000)/1000)
}

// Confirming implements mcpserver.Window.
func (w *Window) Confirming(ids []string) { w.waking().Read(wholeIDs(ids)) }

// Cancelled implements mcpserver.Window.
func (w *Window) Cancelled(ids []string) {
	if !w.host.cancelsAnswered {
		w.current().Inbox.Note(wake.NewReminder(wholeIDs(ids)).String())
	}
}

// wholeIDs names whole messages in place of their parts, as history does.
func wholeIDs(ids []string) []string {
	whole := make([]string, len(ids))
	for i, id := range ids {
		whole[i], _, _ = strings.Cut(id, ".")
	}
	return slices.Compact(whole)
}

func (w *Window) waking() *wake.Host { return w.current().Waking }

func (w *Window) current() *sidecar.Sidecar {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.sidecar
}

func (w *Window) route(ctx context.Context, e protocol.Event) *wake.Host {
	switch e.Event {
	case protocol.Vacate, protocol.Hide:
	case protocol.Disown:
		w.server.Release(ctx, e.Call)
	default:
		w.server.Alive(ctx)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if e.Event == protocol.Vacate && !w.used && !w.named && w.record.Conversation == "" && w.life.Err() == nil {
		_ = w.takeName(ctx, "") // or the asker is told that the name is in use
	}
	if e.Event == protocol.Prompted {
		w.reads = 0
	}
	if e.Event == protocol.UsedTool && !e.Own {
		w.active = time.Now()
	}
	if e.Event == protocol.Hide {
		w.hide(ctx)
	}
	w.followTerminal(ctx, e.Event == protocol.Started && !w.terminal.known() || e.Event == protocol.Prompted && !e.Own)
	w.bind(ctx, e.Session)
	return w.sidecar.Waking
}

// bind ties the window to a conversation, under the name that it had before if that is free. It needs mu.
func (w *Window) bind(ctx context.Context, conversation string) {
	if conversation == "" || conversation == w.record.Conversation || w.life.Err() != nil {
		return
	}
	follows := w.record.Conversation != ""
	if w.record.Conversation = conversation; w.record.Passing || w.record.Hidden {
		w.saveRecord()
		return
	}
	had, _ := os.ReadFile(conversationFile(w.cfg.Home, w.cfg.Space, conversation))
	name := string(had)
	if name != "" {
		w.recallChoice(ctx)
	}
	inUse := message.ValidName(name) && (!w.named || slices.Contains(w.choice.Names, name)) && name != w.sidecar.Conn.Agent() && w.reclaim(ctx, name) != nil
	if name == w.sidecar.Conn.Agent() {
		w.sidecar.Waking.Adopt()
	} else if follows && w.automatic {
		w.beginNewConversation(ctx)
	}
	if inUse {
		w.sidecar.Waking.Greet(fmt.Sprintf("%sThis conversation's earlier name, %s, is in use. %s", wake.Mark, name, w.identity()))
	}
	if name == "" || w.named {
		name = w.sidecar.Conn.Agent()
	}
	w.rememberName(name)
	w.saveRecord()
	if w.host.wake != nil {
		w.waker.Do(func() { w.background.Go(w.keepWaking) })
	}
}

// rememberName records what the conversation has when it is resumed. It needs mu.
func (w *Window) rememberName(name string) {
	if err := writePrivate(conversationFile(w.cfg.Home, w.cfg.Space, w.record.Conversation), []byte(name)); err != nil {
		w.cfg.Log.Warn("this conversation will not get its name back", "err", err)
	}
	w.saveChoice()
}

// beginNewConversation suits the window to a new conversation that follows another in the same window. It needs mu.
func (w *Window) beginNewConversation(ctx context.Context) {
	// A resumed conversation may have brought a name from another checkout.
	if !w.mayKeep(w.sidecar.Conn.Agent()) {
		if err := w.takeName(ctx, ""); err != nil {
			w.cfg.Log.Warn("this conversation keeps the name of the one before it", "err", err)
		}
	}
	w.sidecar.Waking.Inherit(ctx, time.Now())
	w.sidecar.Waking.Greet(wake.Mark + w.identity())
}

// Close ends the sidecar. What the host had read and not confirmed comes back.
func (w *Window) Close() {
	w.mu.Lock()
	w.end()
	agent, session, rec := w.sidecar, w.session, w.record
	w.mu.Unlock()
	if agent != nil {
		closeSidecar(agent, session)
	}
	forgetPassing(w.cfg, rec)
	rec.remove() // last, so that removeStaleRecords finishes the job if the host kills this process
	w.background.Wait()
}
