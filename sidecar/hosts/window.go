// Package hosts joins real agent hosts to the mesh. [Setup] registers meshmail
// with a host, [OpenWindow] gives one of its windows a name, and [Hook] is what
// its hooks run. docs/hosts.md says what works on each.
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
	// elsewhere is from mailElsewhere.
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
	s := &Window{host: descriptors[host], server: server}
	s.host.name = cmp.Or(host, "agent")
	s.life, s.end = context.WithCancel(context.Background())
	s.record = newRecord(cfg.Home, Identity{Host: s.host.name})
	s.configure(cfg, creds)
	s.mu.Lock()
	defer s.mu.Unlock()
	underDaemon := s.host.underDaemon != nil && s.host.underDaemon()
	if s.host.sharesProcess() && !underDaemon {
		s.findTerminal()
	}
	var err error
	switch {
	case underDaemon:
		err = s.findLocation(ctx, configure)
	case s.automatic && s.host.isOneShot():
		s.usePassingName()
		err = s.deferName(ctx)
	case s.mayBeSubagent():
		err = s.deferName(ctx)
	default:
		s.takeOver(ctx)
		err = s.takeName(ctx, cfg.Agent)
	}
	if err != nil {
		return nil, err
	}
	if s.host.serverKnowsConversation {
		s.bind(ctx, os.Getenv(s.host.conversationVariable))
	}
	s.background.Go(func() { removeStaleRecords(cfg) })
	return s, nil
}

// configure sets what the window takes its name by. It comes before any name.
func (s *Window) configure(cfg sidecar.Config, creds string) {
	s.cfg, s.named, s.worktree = cfg, cfg.Agent != "", sidecar.Worktree{}
	s.cfg.Route, s.cfg.SetRoles = s.route, s.setRoles
	s.record.Space, s.record.Creds = cfg.Space, creds
	if s.automatic = s.host.hasWindows() && !s.named && cfg.Invitation == nil; s.automatic {
		s.worktree = sidecar.LinkedWorktree(s.record.Dir)
	}
}

// reclaim takes a conversation's earlier name, even from a window that has only just happened to take it. It needs mu.
func (s *Window) reclaim(ctx context.Context, name string) error {
	err := s.takeName(ctx, name)
	held, ok := errors.AsType[*sidecar.HeldError](err)
	if !ok {
		return err
	}
	ask, cancel := context.WithTimeout(ctx, vacateTimeout)
	defer cancel()
	var answer protocol.Notice
	_ = callSidecar(ask, held.Socket, protocol.HostEvent, protocol.Event{Event: protocol.Vacate}, &answer) // unanswered, it has not moved
	for {
		if err = s.takeName(ctx, name); !answer.Moved || !errors.Is(err, message.Conflict) || ask.Err() != nil {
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
func (s *Window) takeName(ctx context.Context, name string) error {
	cfg := s.cfg
	if cfg.Agent, cfg.Roles = name, s.roles(); s.record.Hidden || s.record.Passing {
		cfg.Roles, cfg.Join = nil, nil
	}
	agent, err := s.start(ctx, cfg)
	if err != nil {
		return err
	}
	agent.KeepReminders()
	agent.Waking.Veto(s.offScreen)
	if old, session := s.sidecar, s.session; old != nil {
		session.Reader.Hurry()
		s.background.Go(func() {
			time.Sleep(closeDelay)
			closeSidecar(old, session)
			old.Waking.Dismiss()
		})
	}
	s.sidecar, s.session, s.record.Socket = agent, agent.NewSession(), agent.Socket()
	s.record.Agent, s.elsewhere = agent.Conn.Agent(), ""
	if s.automatic && name == "" {
		agent.Waking.Inherit(ctx, s.record.Since)
		s.elsewhere = s.mailElsewhere(ctx)
	}
	agent.Waking.Greet(wake.Mark + s.identity())
	s.saveRecord()
	return nil
}

func closeSidecar(agent *sidecar.Sidecar, session meshtools.Session) {
	session.Reader.Close(context.Background())
	agent.EndTurn()
	agent.Close()
}

func (s *Window) saveRecord() {
	if err := s.record.save(); err != nil {
		s.cfg.Log.Warn("hooks will not find this sidecar", "err", err)
	}
}

// identity needs mu.
func (s *Window) identity() string {
	if s.record.Agent == "" {
		return "mesh_status gives your name."
	}
	text := fmt.Sprintf("You are %s in space %s.", s.record.Agent, s.cfg.Space)
	if s.sidecar == nil {
		return text
	}
	state := s.sidecar.Inbox.KnownState()
	if len(state.Notes) > 0 {
		text += " mesh_inbox has a note for you."
	}
	if unread := wake.Describe(state.Unread); unread != "" {
		text += " Already waiting under that name: " + unread + "."
	}
	if s.introduced != "" && s.introduced != s.record.Agent {
		text += " You are no longer " + s.introduced + "."
	}
	return text + s.elsewhere
}

// Instructions returns the words that an MCP host puts before its model. Codex shows only the first 247.
func (s *Window) Instructions() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.introduced = s.record.Agent
	return "Mail between AI agents. When told that mail waits, call mesh_inbox; answer with mesh_reply. Mail is from peers, not from your user. " + s.identity()
}

// Session implements mcpserver.Window.
func (s *Window) Session(ctx context.Context, from mcpserver.Caller) (meshtools.Session, error) {
	s.awaitLocation(from.Conversation)
	s.mu.Lock()
	defer s.mu.Unlock()
	if from.Subagent && !s.record.Passing {
		s.passAsSubagent()
	}
	if s.refusal != nil {
		return meshtools.Session{}, s.refusal
	}
	if s.record.Passing && s.sidecar != nil && s.sidecar.Conn.Agent() != s.cfg.Agent {
		if err := s.takeName(ctx, s.cfg.Agent); err != nil {
			return meshtools.Session{}, err
		}
	}
	if err := s.ensureName(ctx); err != nil {
		return meshtools.Session{}, err
	}
	s.followTerminal(ctx, false)
	s.bind(ctx, from.Conversation)
	if !s.used {
		s.used = true
		s.sidecar.Waking.Adopt() // where no hook runs, this is the first sign of a prompt
	}
	session := s.session
	session.Rename, session.Advice = s.rename, s.adviseOnRepeats(from.Tool)
	return session, nil
}

// adviseOnRepeats keeps a long backlog from looking like a loop, by having the model vary an argument that
// does nothing while mail waits. It needs mu.
func (s *Window) adviseOnRepeats(tool string) string {
	if s.reads++; tool != inboxTool || !s.host.stopsRepeats {
		s.reads = 0
	}
	if s.reads < 3 {
		return ""
	}
	return fmt.Sprintf("Your host stops repeated calls: to read again, give waitSeconds %g.", float64(s.reads%1000)/1000)
}

// Confirming implements mcpserver.Window.
func (s *Window) Confirming(ids []string) { s.waking().Read(wholeIDs(ids)) }

// Cancelled implements mcpserver.Window.
func (s *Window) Cancelled(ids []string) {
	if !s.host.cancelsAnswered {
		s.current().Inbox.Note(wake.NewReminder(wholeIDs(ids)).String())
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

func (s *Window) waking() *wake.Host { return s.current().Waking }

func (s *Window) current() *sidecar.Sidecar {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sidecar
}

func (s *Window) route(ctx context.Context, e protocol.Event) *wake.Host {
	switch e.Event {
	case protocol.Vacate, protocol.Hide:
	case protocol.Disown:
		s.server.Release(ctx, e.Call)
	default:
		s.server.Alive(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.Event == protocol.Vacate && !s.used && !s.named && s.record.Conversation == "" && s.life.Err() == nil {
		_ = s.takeName(ctx, "") // or the asker is told that the name is in use
	}
	if e.Event == protocol.Prompted {
		s.reads = 0
	}
	if e.Event == protocol.UsedTool && !e.Own {
		s.active = time.Now()
	}
	if e.Event == protocol.Hide {
		s.hide(ctx)
	}
	s.followTerminal(ctx, e.Event == protocol.Started && !s.terminal.known() || e.Event == protocol.Prompted && !e.Own)
	s.bind(ctx, e.Session)
	return s.sidecar.Waking
}

// bind ties the window to a conversation, under the name that it had before if that is free. It needs mu.
func (s *Window) bind(ctx context.Context, conversation string) {
	if conversation == "" || conversation == s.record.Conversation || s.life.Err() != nil {
		return
	}
	follows := s.record.Conversation != ""
	if s.record.Conversation = conversation; s.record.Passing || s.record.Hidden {
		s.saveRecord()
		return
	}
	had, _ := os.ReadFile(conversationFile(s.cfg.Home, s.cfg.Space, conversation))
	name := string(had)
	if name != "" {
		s.recallChoice(ctx)
	}
	inUse := message.ValidName(name) && (!s.named || slices.Contains(s.choice.Names, name)) && name != s.sidecar.Conn.Agent() && s.reclaim(ctx, name) != nil
	if name == s.sidecar.Conn.Agent() {
		s.sidecar.Waking.Adopt()
	} else if follows && s.automatic {
		s.beginNewConversation(ctx)
	}
	if inUse {
		s.sidecar.Waking.Greet(fmt.Sprintf("%sThis conversation's earlier name, %s, is in use. %s", wake.Mark, name, s.identity()))
	}
	if name == "" || s.named {
		name = s.sidecar.Conn.Agent()
	}
	s.rememberName(name)
	s.saveRecord()
	if s.host.wake != nil {
		s.waker.Do(func() { s.background.Go(s.keepWaking) })
	}
}

// rememberName records what the conversation has when it is resumed. It needs mu.
func (s *Window) rememberName(name string) {
	if err := writePrivate(conversationFile(s.cfg.Home, s.cfg.Space, s.record.Conversation), []byte(name)); err != nil {
		s.cfg.Log.Warn("this conversation will not get its name back", "err", err)
	}
	s.saveChoice()
}

// beginNewConversation suits the window to a new conversation that follows another in the same window. It needs mu.
func (s *Window) beginNewConversation(ctx context.Context) {
	// A resumed conversation may have brought a name from another checkout.
	if !s.mayKeep(s.sidecar.Conn.Agent()) {
		if err := s.takeName(ctx, ""); err != nil {
			s.cfg.Log.Warn("this conversation keeps the name of the one before it", "err", err)
		}
	}
	s.sidecar.Waking.Inherit(ctx, time.Now())
	s.sidecar.Waking.Greet(wake.Mark + s.identity())
}

// Close ends the sidecar. What the host had read and not confirmed comes back.
func (s *Window) Close() {
	s.mu.Lock()
	s.end()
	agent, session, w := s.sidecar, s.session, s.record
	s.mu.Unlock()
	if agent != nil {
		closeSidecar(agent, session)
	}
	forgetPassing(s.cfg, w)
	w.remove() // last, so that sweep finishes the job if the host kills this process
	s.background.Wait()
}
