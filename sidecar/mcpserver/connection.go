package mcpserver

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/creachadair/jrpc2"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/segmentio/encoding/json"

	"github.com/meshmail/meshmail/sidecar/protocol"
	"github.com/meshmail/meshmail/tools/inbox"
)

// connection is the SDK's transport over our line channel, where one bad line
// does not end the session. It sees when each answer has been written.
type connection struct {
	*protocol.Lines
	seat  Seat
	first jsonrpc.Message
	// ended is done once the input is.
	ended    context.Context
	end      func()
	inFlight sync.WaitGroup

	mu      sync.Mutex
	calls   map[jsonrpc.ID]*answer
	written []*answer
	timer   *time.Timer
	// confirming makes a request wait for a confirmation that a hook or the timer has begun.
	confirming sync.Mutex
	// inbox is the one that last took a confirmation.
	inbox atomic.Pointer[inbox.Inbox]
}

func newConnection(rwc io.ReadWriteCloser) *connection {
	c := &connection{Lines: protocol.NewLines(rwc), calls: map[jsonrpc.ID]*answer{}}
	c.ended, c.end = context.WithCancel(context.Background())
	return c
}

func (c *connection) Connect(context.Context) (mcp.Connection, error) { return c, nil }

func (c *connection) SessionID() string { return "" }

func (c *connection) next() (jsonrpc.Message, error) {
	for {
		line, err := c.RecvRequest()
		if err != nil {
			return nil, err
		}
		msg, err := decode(line)
		if err == nil {
			return msg, nil
		}
		why := &jrpc2.Error{Code: jrpc2.InvalidRequest, Message: "the line is not one JSON-RPC 2.0 message"}
		if !json.Valid(line) {
			why.Code = jrpc2.ParseError
		}
		c.Refuse(line, why)
	}
}

// decode spares a request the SDK's decoder, which takes 64 KiB of memory for each.
func decode(line []byte) (jsonrpc.Message, error) {
	var m struct {
		JSONRPC, Method string
		ID              any
		Params          json.RawMessage
	}
	if err := json.Unmarshal(line, &m); err != nil || m.JSONRPC != jrpc2.Version || m.Method == "" {
		return jsonrpc.DecodeMessage(line)
	}
	id, err := jsonrpc.MakeID(m.ID)
	return &jsonrpc.Request{ID: id, Method: m.Method, Params: m.Params}, err
}

func (c *connection) Read(ctx context.Context) (msg jsonrpc.Message, err error) {
	for {
		if msg, c.first = c.first, nil; msg == nil {
			msg, err = c.next()
		}
		if err != nil {
			// The SDK would drop the answers that are still to come.
			c.end()
			c.inFlight.Wait()
			return nil, err
		}
		req, ok := msg.(*jsonrpc.Request)
		switch {
		case ok && req.IsCall():
			c.confirm(ctx, time.Now())
			if req.Method == "tools/call" && !c.begin(req) {
				c.Refuse(nil, &jrpc2.Error{Code: jrpc2.InvalidRequest, Message: "that request id is already in use"})
				continue
			}
		case ok && req.Method == "notifications/cancelled":
			c.cancelled(req.Params)
		}
		return msg, nil
	}
}

func (c *connection) Write(ctx context.Context, msg jsonrpc.Message) error {
	line, err := jsonrpc.EncodeMessage(msg)
	if err != nil {
		return err
	}
	if response, ok := msg.(*jsonrpc.Response); ok {
		c.store(ctx) // a host that has this answer must not see the mail before it again
		if a := c.finish(ctx, response.ID); a != nil {
			defer c.inFlight.Done()
		}
	}
	return c.Send(line)
}
