// Package protocol is the sidecar's JSON-RPC contract: method names, their
// parameters and results, error codes, and the line channel that carries them.
// docs/protocol.md describes it for other languages. With a client:
//
//	err := c.Do(ctx, protocol.InboxRead, protocol.Read{Peek: true}, &result)
package protocol

import (
	"encoding/json"
	"errors"

	"github.com/creachadair/jrpc2"

	"github.com/meshmail/meshmail/mesh/message"
)

// The methods, and the one notification.
const (
	ToolsList      = "tools/list"
	ToolsCall      = "tools/call"
	InboxRead      = "inbox/read"
	InboxAck       = "inbox/ack"
	InboxRelease   = "inbox/release"
	InboxSubscribe = "inbox/subscribe"
	InboxWake      = "inbox/wake"
	RequestsCancel = "requests/cancel"
	CallsCancel    = "calls/cancel"
	HostEvent      = "host/event"
	ContextPack    = "context/pack"
	ContextEnforce = "context/enforce"
	HostWait       = "host/wait"
)

// Tool describes a tool.
type Tool struct {
	Name        string          `json:"name"`
	Title       string          `json:"title"`
	Description string          `json:"description"`
	InputSchema json.RawMessage `json:"inputSchema"`
}

// ToolList is the result of ToolsList.
type ToolList struct {
	Tools []Tool `json:"tools"`
}

// Call is the parameters of ToolsCall.
type Call struct {
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments,omitempty"`
	Budget    int             `json:"budget,omitempty" min:"2000" max:"4194304"`
	// Depth is how many executor runs the caller is inside.
	Depth int `json:"depth,omitempty" min:"0"`
}

// CallResult is the result of ToolsCall.
type CallResult struct {
	Text    string          `json:"text"`
	IsError bool            `json:"isError"`
	Data    json.RawMessage `json:"data"`
}

// What a Read may omit.
const (
	OmitText   = "text"
	OmitBodies = "bodies"
)

// Read is the parameters of InboxRead.
type Read struct {
	Budget int    `json:"budget,omitempty" min:"2000" max:"4194304"`
	Limit  int    `json:"limit,omitempty" min:"1"`
	Peek   bool   `json:"peek,omitempty"`
	WaitMs int64  `json:"waitMs,omitempty" min:"0" max:"604800000"`
	Omit   string `json:"omit,omitempty" enum:"text,bodies"`
	// ReplyTo limits the read to replies to one message.
	ReplyTo string `json:"replyTo,omitempty"`
	// AckCommand ends the text with this command and the ids shown, within the budget.
	AckCommand string `json:"ackCommand,omitempty"`
}

// ReadResult is the result of InboxRead.
type ReadResult struct {
	Text  string         `json:"text,omitempty"`
	Shown []message.Item `json:"shown"`
	Held  int            `json:"held"`
	// Notes are the warnings in Text, such as of lost mail. Most are given only once.
	Notes []string `json:"notes,omitempty"`
}

// Ack is the parameters of InboxAck.
type Ack struct {
	IDs []string `json:"ids" max:"100000"`
}

// AckResult is the result of InboxAck.
type AckResult struct {
	Acked []string `json:"acked"`
}

// Release is the parameters of InboxRelease.
type Release struct {
	IDs     []string `json:"ids" max:"100000"`
	DelayMs int64    `json:"delayMs,omitempty" min:"0" max:"86400000"`
	// Untried says that no work was done on a request, so that this does not count as one of its tries.
	Untried bool `json:"untried,omitempty"`
}

// ReleaseResult is the result of InboxRelease.
type ReleaseResult struct {
	Released []string `json:"released"`
}

// Wake is the parameters of InboxWake. Text never holds a peer's words.
type Wake struct {
	Mail     int    `json:"mail"`
	Mentions int    `json:"mentions"`
	Posts    int    `json:"posts"`
	Text     string `json:"text"`
}

// What a host can report of its turns.
const (
	Started  = "start"
	Prompted = "prompt"
	UsedTool = "tool"
	Waiting  = "waiting"
	Stopping = "stop"
	Idle     = "idle"
	Failed   = "fail"
	// Vacate comes from another window, whose conversation had this sidecar's name before.
	Vacate = "vacate"
	// Hide comes from another window, which has found that no terminal shows this sidecar's conversation.
	Hide = "hide"
	// Disown says that a subagent made a tool call, so that the mail it showed is still unread.
	Disown = "disown"
)

// Event is the parameters of HostEvent.
type Event struct {
	Event string `json:"event" enum:"start,prompt,tool,waiting,stop,idle,fail,vacate,hide,disown"`
	// Own says that the prompt was a notice of meshmail's, or the tool one of its tools.
	Own bool `json:"own,omitempty"`
	// Session is the host's id for the conversation.
	Session string `json:"session,omitempty" max:"256"`
	// Call is the host's id for the tool call that Disown is about.
	Call string `json:"call,omitempty" max:"256"`
}

// Wait is the parameters of HostWait.
type Wait struct {
	Session string `json:"session,omitempty" max:"256"`
}

// Notice is the result of HostEvent and HostWait: words for the model, or none.
type Notice struct {
	Text string `json:"text"`
	// Moved answers Vacate and Hide: the window has another name now, and this one will soon be free.
	Moved bool `json:"moved,omitempty"`
}

// Pack is the parameters of ContextPack.
type Pack struct {
	ToolName   string `json:"toolName" max:"150"`
	ToolCallID string `json:"toolCallId" max:"1000"`
	Text       string `json:"text"`
}

// PackResult is the result of ContextPack.
type PackResult struct {
	ID   string `json:"id"`
	Text string `json:"text"`
}

// Enforce is the parameters of ContextEnforce. Settings is a stub.Settings, and the result a stub.Result.
type Enforce struct {
	Messages  json.RawMessage `json:"messages"`
	Settings  json.RawMessage `json:"settings,omitempty"`
	TurnIndex int             `json:"turnIndex,omitempty" min:"0"`
}

// CancelRole is the parameters of RequestsCancel.
type CancelRole struct {
	Role string `json:"role"`
}

// CancelCall is the parameters of CallsCancel.
type CancelCall struct {
	// ID is the JSON-RPC id of an earlier call on the same connection.
	ID json.RawMessage `json:"id"`
}

var numbers = map[message.Code]jrpc2.Code{
	message.Invalid: jrpc2.InvalidParams, message.Internal: jrpc2.InternalError,
	message.TooLarge: -32001, message.NotFound: -32002, message.Full: -32003,
	message.Conflict: -32004, message.Denied: -32005, message.Unreachable: -32006,
}

// ToWire returns err as a JSON-RPC error, with its code as a number and, in data, as a word.
func ToWire(err error) *jrpc2.Error {
	code := message.CodeOf(err)
	return (&jrpc2.Error{Code: numbers[code], Message: err.Error()}).WithData(map[string]message.Code{"code": code})
}

// FromWire undoes ToWire, so that errors.Is finds the code.
func FromWire(err error) error {
	if wire, ok := errors.AsType[*jrpc2.Error](err); ok {
		for code, number := range numbers {
			if number == wire.Code {
				return code.Errorf("%s", wire.Message)
			}
		}
	}
	return err
}
