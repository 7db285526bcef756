// Package rpc serves an agent over JSON-RPC 2.0, as a thin rendering of the
// registry and the inbox. Start at [Serve]; the methods are in methods.go.
package rpc

import (
	"context"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/creachadair/jrpc2"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/protocol"
	"github.com/meshmail/meshmail/sidecar/wake"
	"github.com/meshmail/meshmail/tools/meshtools"
)

// maxCalls is how many calls may overlap before the connection is no longer read.
const maxCalls = 256

// barrier is a notification that the channel feeds the server at the end of
// input. Once it is dispatched, so is every request before it.
const barrier = "rpc.endOfInput"

// connection is one client. It is the server's channel and its assigner.
type connection struct {
	*protocol.Lines
	meshtools.Session
	host *wake.Host
	ctx  context.Context
	// listening ends with the input, when nobody may be left to wake.
	listening  context.Context
	deafen     func()
	server     *jrpc2.Server
	subscribed sync.Once
	background sync.WaitGroup

	mu         sync.Mutex
	calm       sync.Cond
	calls      int
	inputErr   error
	dispatched bool
}

// Serve answers one client until its input ends and is answered, or ctx ends.
// It then releases the client's leases and closes conn.
func Serve(ctx context.Context, conn io.ReadWriteCloser, agent *meshtools.Agent, host *wake.Host) {
	ctx, cancel := context.WithCancel(ctx)
	c := &connection{Lines: protocol.NewLines(conn), Session: agent.NewSession(), host: host, ctx: ctx}
	c.listening, c.deafen = context.WithCancel(ctx)
	c.calm.L = &c.mu
	// Closing the connection is what stops the server: its Stop panics under a pipelining client.
	closed := make(chan struct{})
	context.AfterFunc(ctx, func() { _ = conn.Close(); close(closed) })
	c.server = jrpc2.NewServer(c, &jrpc2.ServerOptions{
		AllowPush: true, DisableBuiltin: true, Concurrency: math.MaxInt32, NewContext: func() context.Context { return context.WithoutCancel(ctx) },
	})
	_ = c.server.Start(c).Wait() // however the input ended, the clean-up is the same
	c.Reader.Close(context.WithoutCancel(ctx))
	cancel()
	<-closed
	c.background.Wait()
}

// Recv holds back the end of input until every call is done, since the server
// would drop those still queued.
func (c *connection) Recv() ([]byte, error) {
	c.mu.Lock()
	for c.calls >= maxCalls || c.inputErr != nil && (c.calls > 0 || !c.dispatched) {
		c.calm.Wait()
	}
	ended := c.inputErr
	c.mu.Unlock()
	if ended != nil {
		return nil, ended
	}
	line, err := c.RecvRequest()
	if err == nil {
		return line, nil
	}
	c.Reader.Hurry() // the client may be dead, and its leases must not wait on a long poll
	c.deafen()
	c.change(func() { c.inputErr = err })
	return []byte(`{"jsonrpc":"2.0","method":"` + barrier + `"}`), nil
}

// Close does nothing, so that answers on their way out are still written.
func (c *connection) Close() error { return nil }

func (c *connection) change(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
	c.calm.Broadcast()
}

// Assign never returns nil: jrpc2 would keep that request's id reserved for good.
func (c *connection) Assign(_ context.Context, name string) jrpc2.Handler {
	c.change(func() { c.calls, c.dispatched = c.calls+1, name == barrier && c.inputErr != nil })
	return func(_ context.Context, req *jrpc2.Request) (any, error) {
		defer c.change(func() { c.calls-- })
		method := methods[name]
		if method == nil {
			known := strings.Join(slices.Sorted(maps.Keys(methods)), ", ")
			return nil, jrpc2.Errorf(jrpc2.MethodNotFound, "there is no method %s; the methods are %s", message.Quote(name), known)
		}
		c.Inbox.Touch()
		result, err := method(c, []byte(req.ParamString()))
		if err != nil && c.ctx.Err() != nil {
			err = message.Unreachable.Errorf("the sidecar is stopping")
		}
		if err != nil {
			return nil, protocol.ToWire(err)
		}
		return result, nil
	}
}
