package mcpserver

import (
	"context"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"github.com/creachadair/jrpc2"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/segmentio/encoding/json"

	"github.com/meshmail/meshmail/mesh/inbox"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// connection is the SDK's transport over our line channel, where one bad line
// does not end the session. It follows each answer until the host has taken it.
type connection struct {
	*protocol.Lines
	out    *output
	window Window
	// unread holds the messages of a line that Read has yet to give out, and batch gathers their answers.
	unread []jsonrpc.Message
	batch  *batch
	// broken is done once a write has failed, and ended also once the input has ended.
	broken, ended context.Context
	fail, end     func()
	// parent is the parent process at the host's last request.
	parent atomic.Int64

	// inFlight counts the answers that the end of input must wait for.
	inFlight sync.WaitGroup
	slots    chan struct{}
	// Only Read sets refusing and refusals.
	refusing bool
	refusals chan jsonrpc.ID
	sending  sync.Mutex

	mu          sync.Mutex
	calls       map[jsonrpc.ID]*call
	unconfirmed []*answer
	checking    bool
	// settling makes a request wait for a confirmation that a hook or a check has begun.
	settling sync.Mutex
	// inbox is the one that last took a confirmation.
	inbox atomic.Pointer[inbox.Inbox]
}

func newConnection(in io.Reader, out *os.File) *connection {
	c := &connection{out: newOutput(out), calls: map[jsonrpc.ID]*call{}, slots: make(chan struct{}, protocol.MaxCalls)}
	c.Lines = protocol.NewLines(struct {
		io.ReadCloser
		io.Writer
	}{io.NopCloser(in), c.out})
	c.broken, c.fail = context.WithCancel(context.Background())
	c.ended, c.end = context.WithCancel(c.broken)
	return c
}

func (c *connection) Connect(context.Context) (mcp.Connection, error) { return c, nil }

func (c *connection) SessionID() string { return "" }

// fill reads until there is an unread message.
func (c *connection) fill() error {
	for len(c.unread) == 0 {
		line, err := c.RecvRequest()
		if err != nil {
			return err
		}
		if c.batch = nil; line[0] == '[' {
			c.unread, c.batch = c.openBatch(line)
		} else if msg, err := decode(line); err == nil {
			c.unread = append(c.unread, msg)
		} else {
			c.Refuse(line, whyInvalid(line))
		}
	}
	return nil
}

func whyInvalid(text []byte) *jrpc2.Error {
	why := &jrpc2.Error{Code: jrpc2.InvalidRequest, Message: "that is not a JSON-RPC 2.0 message"}
	if !json.Valid(text) {
		why.Code = jrpc2.ParseError
	}
	return why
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

func (c *connection) Read(ctx context.Context) (jsonrpc.Message, error) {
	for {
		if err := c.fill(); err != nil {
			// The SDK would drop the answers that are still to come.
			c.end()
			c.inFlight.Wait()
			if c.refusals != nil {
				close(c.refusals)
			}
			return nil, err
		}
		msg := c.unread[0]
		c.unread = c.unread[1:]
		req, ok := msg.(*jsonrpc.Request)
		switch {
		case ok && req.IsCall():
			c.parent.Store(int64(os.Getppid()))
			c.alive(ctx)
			if !c.begin(ctx, req) {
				continue
			}
		case ok && req.Method == "notifications/cancelled":
			c.cancelled(ctx, req.Params)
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
		c.respond(ctx, response.ID, line)
	} else {
		c.send(line)
	}
	return nil
}

// send returns the output's length after the line. A failure gives 0 and ends the connection.
func (c *connection) send(line []byte) (end int64) {
	c.sending.Lock()
	defer c.sending.Unlock()
	if c.Send(line) != nil {
		c.fail()
		return 0
	}
	return c.out.written.Load()
}
