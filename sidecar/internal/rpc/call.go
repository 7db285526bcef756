package rpc

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/creachadair/jrpc2"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

var errCancelled = message.Conflict.Errorf("the call was cancelled")

// call is one request, and then its result or Error.
type call struct {
	*jrpc2.ParsedRequest
	waits  bool
	result []byte

	ctx    context.Context
	cancel context.CancelCauseFunc
	done   chan struct{}
}

func newCall(req *jrpc2.ParsedRequest) *call {
	if req.Error == nil && req.Method == "" {
		req.Error = &jrpc2.Error{Code: jrpc2.InvalidRequest, Message: "the request has no method"}
	}
	return &call{ParsedRequest: req, waits: protocol.Waits(req.Method, req.Params), done: make(chan struct{})}
}

// register lets later lines cancel the calls. It reports false if the connection has ended.
func (c *connection) register(calls []*call) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.calls == nil {
		return false
	}
	for _, call := range calls {
		call.ctx, call.cancel = context.WithCancelCause(c.ctx)
		if c.calls[call.ID] != nil {
			call.Error = &jrpc2.Error{Code: jrpc2.InvalidRequest, Message: "that request id is already in use"}
		} else if call.ID != "" {
			c.calls[call.ID] = call
		}
	}
	c.running.Add(len(calls))
	c.unanswered.Add(1)
	return true
}

func (c *connection) run(call *call) {
	if call.Error == nil {
		call.result, call.Error = c.invoke(call)
	}
	if call.ID == "" { // a notification gets no answer
		c.releaseUnseen(call)
	}
	c.mu.Lock()
	if c.calls[call.ID] == call {
		delete(c.calls, call.ID)
	}
	c.mu.Unlock()
	call.cancel(nil)
	close(call.done)
	c.running.Done()
}

func (c *connection) invoke(call *call) (encoded []byte, _ *jrpc2.Error) {
	method := methods[call.Method]
	if method == nil {
		known := strings.Join(slices.Sorted(maps.Keys(methods)), ", ")
		return nil, jrpc2.Errorf(jrpc2.MethodNotFound, "there is no method %s; the methods are %s", message.Quote(call.Method), known)
	}
	if call.ID == "" && call.waits {
		call.cancel(errCancelled) // nobody could be told what it waited for
	}
	c.Inbox.Touch()
	result, err := method(c, call.ctx, call.Params)
	if err == nil {
		encoded, err = json.Marshal(result)
	}
	switch {
	case err == nil:
		return encoded, nil
	case c.ctx.Err() != nil:
		err = message.Unreachable.Errorf("the sidecar is stopping")
	case call.ctx.Err() != nil:
		err = context.Cause(call.ctx)
	}
	return nil, protocol.ToWire(err)
}

// releaseUnseen gives back what a call leased, without using up a request's tries.
func (c *connection) releaseUnseen(call *call) {
	if ids := protocol.Leased(call.Method, call.Params, call.result); len(ids) > 0 {
		c.Reader.Release(context.WithoutCancel(c.ctx), ids, 0, false)
	}
}

// response returns nil for a notification, unless it is malformed.
func (call *call) response() []byte {
	switch {
	case call.ID == "" && (call.Error == nil || call.Error.Code != jrpc2.ParseError && call.Error.Code != jrpc2.InvalidRequest):
		return nil
	case call.Error != nil:
		return protocol.Refusal(call.ID, call.Error)
	}
	return fmt.Appendf(make([]byte, 0, len(call.result)+64), `{"jsonrpc":"2.0","id":%s,"result":%s}`, call.ID, call.result)
}
