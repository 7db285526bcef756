package mcpserver

import (
	"context"
	"encoding/json"
	"time"

	"github.com/creachadair/jrpc2"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

const (
	// slotWait is how long a call past the limit waits for an earlier one to be answered.
	slotWait = time.Second
	// maxRefusals is how many refusals may wait to be written before the input is no longer read.
	maxRefusals = 16384
)

var errManyCalls = protocol.ToWire(message.TooLarge.Errorf("the limit of %d unanswered calls is reached", protocol.MaxCalls))

// call is a request whose answer is not yet written.
type call struct {
	id jsonrpc.ID
	// batch is nil for a request on a line of its own.
	batch *batch
	// extra is how a tool's handler, which is not told the request's id, finds its call. Other requests have none.
	extra     *mcp.RequestExtra
	answer    *answer
	cancelled bool
}

// awaited reports whether the end of input must wait for the call's answer.
func (c *call) awaited() bool { return c.extra != nil || c.batch != nil }

// begin admits a request, or refuses it and reports false.
func (c *connection) begin(ctx context.Context, req *jsonrpc.Request) bool {
	if !c.takeSlot() {
		if c.batch != nil {
			c.gather(ctx, c.batch, refusal(req.ID, errManyCalls), nil)
		} else {
			c.refuseLater(req.ID)
		}
		return false
	}
	c.mu.Lock()
	inUse := c.calls[req.ID] != nil
	if !inUse {
		begun := &call{id: req.ID, batch: c.batch}
		if c.calls[req.ID] = begun; req.Method == "tools/call" {
			begun.extra = new(mcp.RequestExtra)
			req.Extra = begun.extra
		}
		if begun.awaited() {
			c.inFlight.Add(1)
		}
	}
	c.mu.Unlock()
	if inUse {
		<-c.slots
		response := protocol.Refusal("", &jrpc2.Error{Code: jrpc2.InvalidRequest, Message: "that request id is already in use"})
		if c.batch != nil {
			c.gather(ctx, c.batch, response, nil)
		} else {
			c.send(response)
		}
	}
	return !inUse
}

func refusal(id jsonrpc.ID, why *jrpc2.Error) []byte {
	encoded, _ := json.Marshal(id.Raw())
	return protocol.Refusal(string(encoded), why)
}

// takeSlot slows down a host that is merely ahead of its answers. Once none has
// been written for slotWait, it fails at once, so that the input is still read.
func (c *connection) takeSlot() bool {
	select {
	case c.slots <- struct{}{}:
		c.refusing = false
	default:
		if c.refusing {
			break
		}
		select {
		case c.slots <- struct{}{}:
		case <-time.After(slotWait):
			c.refusing = true
		}
	}
	return !c.refusing
}

// refuseLater does not wait for the write, as the host may not be reading.
func (c *connection) refuseLater(id jsonrpc.ID) {
	if c.refusals == nil {
		c.refusals = make(chan jsonrpc.ID, maxRefusals)
		go func() {
			for id := range c.refusals {
				c.send(refusal(id, errManyCalls))
				c.inFlight.Done()
			}
		}()
	}
	c.inFlight.Add(1)
	c.refusals <- id
}

func (c *connection) showed(extra *mcp.RequestExtra, a *answer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, call := range c.calls {
		if call.extra == extra && len(a.ids)+len(a.told) > 0 {
			a.id, call.answer = id, a
		}
	}
}

func (c *connection) cancelled(ctx context.Context, params json.RawMessage) {
	var p mcp.CancelledParams
	_ = json.Unmarshal(params, &p)
	id, _ := jsonrpc.MakeID(p.RequestID)
	c.mu.Lock()
	call := c.calls[id]
	if call != nil {
		call.cancelled = true
	}
	c.mu.Unlock()
	if call == nil {
		c.cancelAnswer(ctx, id)
	}
}

// respond writes a call's answer, or adds it to its batch.
func (c *connection) respond(ctx context.Context, id jsonrpc.ID, line []byte) {
	c.mu.Lock()
	call := c.calls[id]
	c.mu.Unlock()
	switch {
	case call == nil:
		c.send(line)
	case call.batch != nil:
		c.gather(ctx, call.batch, line, call)
	default:
		c.finish(ctx, line, call)
	}
}

// finish writes the line that answers calls, and follows the mail that it shows.
func (c *connection) finish(ctx context.Context, line []byte, calls ...*call) {
	var followed, dropped []*answer
	c.mu.Lock()
	for _, call := range calls {
		switch delete(c.calls, call.id); {
		case call.answer == nil:
		case call.cancelled:
			dropped = append(dropped, call.answer)
		default:
			c.follow(call.answer)
			followed = append(followed, call.answer)
		}
	}
	c.mu.Unlock()
	for _, a := range dropped {
		a.release(ctx, false)
	}
	end := c.send(line)
	c.mu.Lock()
	for _, a := range followed {
		a.end = end
		close(a.written)
	}
	c.mu.Unlock()
	for _, call := range calls {
		if <-c.slots; call.awaited() {
			c.inFlight.Done()
		}
	}
}
