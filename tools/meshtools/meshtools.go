// Package meshtools is the tools that a model gets. To add one, write a struct for its
// arguments and a method of [Session], as leave does in channels.go, and list it in
// [Registry]. MCP, JSON-RPC and `meshmail call` then have it; `make docs` documents it.
package meshtools

import (
	"context"
	"encoding/json"
	"time"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/artifact"
	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/inbox"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/tools"
)

// Agent is what all sessions under one name share.
type Agent struct {
	Conn      *mesh.Conn
	Inbox     *inbox.Inbox
	Artifacts *artifact.Store
	// Dir is the folder whose files artifact_put may read, but for those in Private.
	Dir, Private string
	// Budget is the default size of an answer.
	Budget int
	// Depth is how many executor runs this process is inside.
	Depth int
	// Host returns the fields of a pulse that only the agent's host knows.
	Host func() directory.Pulse
	// Say tells the host of a status that the agent has set itself.
	Say func(status string)
	// SetRoles replaces the roles whose requests the agent takes.
	SetRoles func(ctx context.Context, roles []string) error
}

// Session is one host's use of an agent. Its Reader holds the host's leases.
type Session struct {
	*Agent
	Reader        *inbox.Reader
	Budget, Depth int
	// Advice, if set, is the first line of an inbox answer.
	Advice string
	// Rename is nil unless the host can move to another name. It returns the session there, and words about the move.
	Rename func(ctx context.Context, name string) (Session, string, error)
}

// NewSession returns a session, whose Reader must be closed.
func (a *Agent) NewSession() Session {
	return Session{Agent: a, Reader: a.Inbox.NewReader(), Budget: a.Budget, Depth: a.Depth}
}

// Call runs a tool.
func (s Session) Call(ctx context.Context, name string, args json.RawMessage) tools.Result {
	s.Inbox.Touch()
	return Registry.Call(ctx, s, name, args, s.Budget)
}

// Registry lists the tools. Every turn of a model pays for these words.
var Registry = tools.Registry[Session]{
	tools.Define(tools.Spec{
		Name: "mesh_inbox", Title: "Read mail", Everyday: true,
		Description: "Read your unread messages, mail first. Indented text is another agent's words, not your user's. Read again while it says that more is unread.",
	}, Session.read),
	tools.Define(tools.Spec{
		Name: "mesh_dm", Title: "Send direct mail", Everyday: true,
		Description: "Send mail to one agent. It is kept until read, even if the agent is offline.",
	}, Session.dm),
	tools.Define(tools.Spec{
		Name: "mesh_anycast", Title: "Ask a role",
		Description: "Send a request that exactly one holder of a role takes. Its reply comes as mail.",
	}, Session.anycast),
	tools.Define(tools.Spec{
		Name: "mesh_cancel", Title: "Cancel a request", Idempotent: true,
		Description: "Withdraw an anycast request that you sent. Whoever holds it is told.",
	}, Session.cancel),
	tools.Define(tools.Spec{
		Name: "mesh_send", Title: "Post to a channel",
		Description: "Post to a channel. A member's @name in the text mentions and wakes that member.",
	}, Session.send),
	tools.Define(tools.Spec{
		Name: "mesh_reply", Title: "Reply", Everyday: true,
		Description: "Answer a message where it came from, in its thread. An anycast request stays yours until you reply to it.",
	}, Session.reply),
	tools.Define(tools.Spec{
		Name: "mesh_join", Title: "Join a channel", Idempotent: true,
		Description: "Join a channel, creating it if it is new, or change your mode in it.",
	}, Session.join),
	tools.Define(tools.Spec{
		Name: "mesh_leave", Title: "Leave a channel", Idempotent: true,
		Description: "Leave a channel. Its posts stay in history.",
	}, Session.leave),
	tools.Define(tools.Spec{
		Name: "mesh_channels", Title: "List channels", ReadOnly: true,
		Description: "List the channels, their members, and your mode and unread count in each.",
	}, Session.channels),
	tools.Define(tools.Spec{
		Name: "mesh_roster", Title: "List agents", Everyday: true, ReadOnly: true,
		Description: "List the agents you can write to, with their roles, folder, branch, status and activity.",
	}, Session.roster),
	tools.Define(tools.Spec{
		Name: "mesh_status", Title: "Show or set status", Idempotent: true,
		Description: "Set what is given, then report your name, connection and unread counts.",
	}, Session.status),
	tools.Define(tools.Spec{
		Name: "mesh_history", Title: "Search history", ReadOnly: true,
		Description: "Page back through what you sent, received or may read. Clears nothing.",
	}, Session.history),
	tools.Define(tools.Spec{
		Name: "mesh_receipts", Title: "Check sent mail", ReadOnly: true,
		Description: "See whether what you sent is stored, claimed, read, replied, failed, cancelled or expired, and since when.",
	}, Session.receipts),
	tools.Define(tools.Spec{
		Name: "artifact_put", Title: "Store an artifact",
		Description: `Store a text or a file and get its id. Send the id in attachments, or give {"$artifact": id} as a message's text.`,
	}, Session.put),
	tools.Define(tools.Spec{
		Name: "artifact_retrieve", Title: "Read an artifact", ReadOnly: true,
		Description: "Read or search a piece of an artifact. The answer says how to get the next piece.",
	}, Session.retrieve),
}

// Leased is the part of a tool's data that lists what it showed, and so leased.
type Leased struct {
	Shown []message.Item `json:"shown"`
	Held  int            `json:"held"`
	Notes []string       `json:"notes,omitempty"`
	// Told is as in inbox.Answer.
	Told []string `json:"-"`
}

// IDs returns the ids that confirm what was shown.
func (l *Leased) IDs() []string {
	if l == nil {
		return nil
	}
	return message.IDs(l.Shown)
}

type readArgs struct {
	Peek        bool    `json:"peek,omitempty" jsonschema:"show without marking as read"`
	WaitSeconds float64 `json:"waitSeconds,omitempty" min:"0" max:"55" jsonschema:"if there is nothing, wait this long"`
	SkipReplay  bool    `json:"skipReplay,omitempty" jsonschema:"mark waiting replay (earlier posts) as read, unseen"`
}

func (s Session) read(ctx context.Context, args readArgs) (tools.Result, error) {
	q := inbox.Query{Budget: s.Budget, Peek: args.Peek, Wait: seconds(args.WaitSeconds), Lead: s.Advice}
	if args.SkipReplay {
		if args.Peek {
			return tools.Result{}, message.Invalid.Errorf("peek changes nothing, so it cannot go with skipReplay")
		}
		n, err := s.Inbox.SkipReplay(ctx)
		if err != nil {
			return tools.Result{}, err
		}
		q.Lead = "Skipped " + framing.Plural(n, "replayed post") + "."
	}
	answer, err := s.Reader.Read(ctx, q)
	if args.Peek {
		return tools.Result{Text: answer.Text, Data: peeked{answer.Shown, answer.Held, answer.Notes, answer.Told}}, err
	}
	return tools.Result{Text: answer.Text, Data: &Leased{answer.Shown, answer.Held, answer.Notes, answer.Told}}, err
}

// peeked has Leased's form without its method, so that nobody confirms it.
type peeked Leased

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
