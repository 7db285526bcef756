// Package rpc serves an agent over JSON-RPC 2.0. Call [Serve] for each connection.
// To add a method, name it in package protocol and list it in methods.go.
// admit.go bounds a connection's memory.
package rpc

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/creachadair/jrpc2"
	"golang.org/x/sync/semaphore"

	"github.com/meshmail/meshmail/sidecar/internal/wake"
	"github.com/meshmail/meshmail/sidecar/protocol"
	"github.com/meshmail/meshmail/tools/meshtools"
)

// connection is one client.
type connection struct {
	*protocol.Lines
	meshtools.Session
	host *wake.Host
	// ctx ends when the sidecar stops or an answer cannot be written.
	ctx context.Context
	end func()
	// listening ends with the input, when nobody may be left to wake.
	listening  context.Context
	subscribed sync.Once

	callSlots, waitSlots *semaphore.Weighted
	// running counts the calls that have no result yet, and unanswered the lines whose answer is not written.
	running, unanswered sync.WaitGroup

	mu sync.Mutex
	// calls holds the running calls that have an id. It is nil once no more may start.
	calls map[string]*call
}

// Serve answers one client until its input ends and is answered, it can no longer
// be written to, or ctx ends. It then releases the client's leases and closes conn.
func Serve(ctx context.Context, conn io.ReadWriteCloser, agent *meshtools.Agent, host *wake.Host) {
	c := &connection{
		Lines: protocol.NewLines(conn), Session: agent.NewSession(), host: host, calls: map[string]*call{},
		callSlots: semaphore.NewWeighted(protocol.MaxCalls), waitSlots: semaphore.NewWeighted(protocol.MaxWaits),
	}
	c.ctx, c.end = context.WithCancel(ctx)
	listening, inputEnded := context.WithCancel(c.ctx)
	c.listening = listening
	// Closing does not interrupt a read or write of standard input and output, so nothing here waits for one.
	go func() {
		defer inputEnded()
		for c.ctx.Err() == nil {
			line, err := c.RecvRequest()
			if err != nil {
				return
			}
			c.dispatch(line)
		}
	}()
	<-listening.Done()
	c.mu.Lock()
	c.calls = nil
	c.mu.Unlock()
	c.Reader.Hurry() // the client may be dead, and its leases must not wait on a long poll
	c.running.Wait()
	go func() { c.unanswered.Wait(); c.end() }()
	// An answer that fails releases without using up a try, but one that nobody reads must not keep the leases.
	select {
	case <-c.ctx.Done():
	case <-time.After(stall):
	}
	c.Reader.Close(context.WithoutCancel(ctx))
	<-c.ctx.Done()
	_ = conn.Close()
}

// dispatch starts the call, or batch of calls, on a line.
func (c *connection) dispatch(line []byte) {
	requests, err := jrpc2.ParseRequests(line)
	if err != nil {
		c.Refuse(nil, &jrpc2.Error{Code: jrpc2.ParseError, Message: "the line is not JSON"})
		return
	}
	if len(requests) == 0 {
		c.Refuse(nil, &jrpc2.Error{Code: jrpc2.InvalidRequest, Message: "the batch is empty"})
		return
	}
	calls := make([]*call, len(requests))
	for i, req := range requests {
		calls[i] = newCall(req)
	}
	free, err := c.admit(calls)
	if err != nil {
		c.refuse(calls, err)
		return
	}
	if !c.register(calls) {
		return
	}
	go func() {
		defer c.unanswered.Done()
		defer free()
		var others sync.WaitGroup
		for _, call := range calls[1:] {
			others.Go(func() { c.run(call) })
		}
		c.run(calls[0])
		others.Wait()
		c.answer(calls)
	}()
}

// answer writes the responses to one line. If that fails, nobody saw what they show.
func (c *connection) answer(calls []*call) {
	var responses [][]byte
	for _, call := range calls {
		if response := call.response(); response != nil {
			responses = append(responses, response)
		}
	}
	if len(responses) == 0 {
		return
	}
	line := responses[0]
	if calls[0].Batch {
		line = fmt.Appendf(nil, "[%s]", bytes.Join(responses, []byte(",")))
	}
	if c.Send(line) != nil {
		for _, call := range calls {
			c.releaseUnseen(call)
		}
		c.end()
	}
}

func (c *connection) notify(method string, params any) error {
	line, err := json.Marshal(map[string]any{"jsonrpc": jrpc2.Version, "method": method, "params": params})
	if err != nil {
		return err
	}
	return c.Send(line)
}
