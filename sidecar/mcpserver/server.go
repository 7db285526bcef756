// Package mcpserver serves an agent's tools over MCP. [New] waits for the host to name
// itself, and [Server.Serve] then answers it as the [Window] that the caller has opened
// for that host. confirm.go has the rule by which what was read is cleared.
package mcpserver

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"os"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshmail/meshmail/tools"
	"github.com/meshmail/meshmail/tools/meshtools"
)

// Caller is what a host says of where a tool call comes from.
type Caller struct {
	// Conversation is empty if it is unknown.
	Conversation string
	Subagent     bool
	Tool         string
}

// Window is the agent that a host's calls act as. It can change between calls.
type Window interface {
	// Session returns the session for a call.
	Session(ctx context.Context, from Caller) (meshtools.Session, error)
	// Confirming hears of messages before their reading is confirmed.
	Confirming(ids []string)
	// Cancelled hears of messages whose call was cancelled just as the host took its answer.
	Cancelled(ids []string)
}

// Server is the MCP server for one host.
type Server struct {
	conn *connection
}

// New waits for a host's first message, and returns the name that the host gives itself.
func New(in io.Reader, out *os.File) (s *Server, client string, err error) {
	conn := newConnection(in, out)
	if err := conn.fill(); err != nil {
		return nil, "", err
	}
	type info struct{ Name string }
	var params struct {
		ClientInfo info
		Meta       struct {
			ClientInfo info `json:"io.modelcontextprotocol/clientInfo"`
		} `json:"_meta"`
	}
	if req, ok := conn.unread[0].(*jsonrpc.Request); ok {
		_ = json.Unmarshal(req.Params, &params) // the SDK answers a malformed one
	}
	return &Server{conn}, cmp.Or(params.ClientInfo.Name, params.Meta.ClientInfo.Name), nil
}

// Alive confirms the answers that the host has taken, because the host has just given a sign of life.
func (s *Server) Alive(ctx context.Context) {
	s.conn.alive(ctx)
	s.conn.store(ctx)
}

// Release has the mail that a tool call showed come again, unless it is already confirmed.
func (s *Server) Release(ctx context.Context, toolUse string) {
	s.conn.settle(ctx, func(a *answer, _ time.Time) verdict {
		if toolUse != "" && a.toolUse == toolUse {
			return release
		}
		return keep
	})
}

// Serve answers the host until its input ends, or it can no longer be written to.
func (s *Server) Serve(ctx context.Context, window Window, instructions, version string) error {
	s.conn.window = window
	server := mcp.NewServer(&mcp.Implementation{Name: "meshmail", Version: version}, &mcp.ServerOptions{
		Instructions: instructions, Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}},
	})
	for _, t := range meshtools.Registry {
		server.AddTool(describe(t), s.call)
	}
	session, err := server.Connect(ctx, s.conn, nil)
	if err != nil {
		return err
	}
	defer s.conn.end()
	defer context.AfterFunc(ctx, s.conn.end)() // a host that stops us confirms nothing more
	defer s.conn.settle(ctx, func(*answer, time.Time) verdict { return release })
	ended := make(chan error, 1)
	go func() { ended <- session.Wait() }()
	select {
	case err = <-ended:
	case <-s.conn.broken.Done():
	}
	return err
}

func describe(t tools.Tool[meshtools.Session]) *mcp.Tool {
	tool := &mcp.Tool{
		Name: t.Name, Title: t.Title, Description: t.Description, InputSchema: t.Schema(),
		// Nothing is ever destroyed: what is read stays in history. The mesh's members are all invited.
		Annotations: &mcp.ToolAnnotations{ReadOnlyHint: t.ReadOnly, IdempotentHint: t.Idempotent, OpenWorldHint: new(false)},
	}
	if !t.ReadOnly {
		tool.Annotations.DestructiveHint = new(false)
	}
	if t.Everyday {
		tool.Meta = mcp.Meta{"anthropic/alwaysLoad": true}
	}
	return tool
}

// call returns text alone: structured content would reach the model unframed and past the budget.
func (s *Server) call(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	conversation, _ := req.Params.Meta["threadId"].(string)
	turn, _ := req.Params.Meta["x-codex-turn-metadata"].(map[string]any)
	session, err := s.conn.window.Session(ctx, Caller{conversation, turn["thread_source"] == "subagent", req.Params.Name})
	if err != nil {
		result := new(mcp.CallToolResult)
		result.SetError(err)
		return result, nil
	}
	defer context.AfterFunc(s.conn.ended, session.Reader.Hurry)()
	result := session.Call(ctx, req.Params.Name, req.Params.Arguments)
	if leased, ok := result.Data.(interface{ IDs() []string }); ok {
		shown := &answer{session: session, ids: leased.IDs()}
		shown.toolUse, _ = req.Params.Meta["claudecode/toolUseId"].(string)
		if read, ok := leased.(*meshtools.Leased); ok {
			shown.told = read.Told
		}
		s.conn.showed(req.Extra, shown)
	}
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: result.Text}}, IsError: result.IsError}, nil
}
