package client

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/creachadair/jrpc2"
	fastjson "github.com/segmentio/encoding/json"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// closeGrace is how long Close lets abandoned calls give back what they leased.
// A request that goes back by the connection's end instead uses up one of its tries.
const closeGrace = 250 * time.Millisecond

var errClosed = message.Unreachable.Errorf("the sidecar has closed the connection")

// response is a line from the sidecar: an answer, or with Method a notification.
type response struct {
	ID             int64
	Method         string
	Params, Result json.RawMessage
	Error          *jrpc2.Error
}

// call is a request on its way. Calls are matched to answers here, not by a
// JSON-RPC library, because the answer to an abandoned call must still be seen.
type call struct {
	id     int64
	method string
	params []byte
	// sent is closed once the request is written.
	sent   chan struct{}
	answer chan response
}

// Close ends the connection, which releases what was read and not confirmed.
func (c *Client) Close() {
	select {
	case <-c.whenSettled():
	case <-time.After(closeGrace):
	}
	_ = c.lines.Close()
}

// Do calls any method of package protocol. If ctx ends first, the call is
// cancelled, and whatever it leased is given back before this client's next read.
func (c *Client) Do(ctx context.Context, method string, params, result any) error {
	if method == protocol.InboxRead || method == protocol.ToolsCall {
		select {
		case <-c.whenSettled():
		case <-ctx.Done():
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	call, err := c.start(method, params)
	if err != nil {
		return err
	}
	answer, err := c.await(ctx, call)
	switch {
	case err != nil:
		c.abandon(call)
		return err
	case answer.Error != nil:
		return protocol.FromWire(answer.Error)
	case result == nil:
		return nil
	}
	return fastjson.Unmarshal(answer.Result, result)
}

func (c *Client) start(method string, params any) (_ *call, err error) {
	call := &call{method: method, sent: make(chan struct{}), answer: make(chan response, 1)}
	if call.params, err = json.Marshal(params); err != nil {
		return nil, err
	}
	name, _ := json.Marshal(method)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastID++
	call.id = c.lastID
	line := fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%d,"method":%s,"params":%s}`, call.id, name, call.params)
	if len(line) > protocol.MaxLine { // the sidecar's own refusal would carry no id
		return nil, protocol.ErrLongLine
	}
	c.pending[call.id] = call.answer
	// A sidecar that has stopped reading must not hold the caller past its context.
	go func() {
		defer close(call.sent)
		if c.lines.Send(line) != nil {
			c.deliver(response{ID: call.id, Error: protocol.ToWire(errClosed)})
		}
	}()
	return call, nil
}

func (c *Client) await(ctx context.Context, call *call) (response, error) {
	select {
	case answer := <-call.answer:
		return answer, nil
	case <-ctx.Done():
		return response{}, ctx.Err()
	case <-c.closed:
	}
	select {
	case answer := <-call.answer: // it came just before the end
		return answer, nil
	default:
		return response{}, errClosed
	}
}

// abandon cancels a call, and releases what its answer leased if the two crossed.
func (c *Client) abandon(call *call) {
	if !protocol.Waits(call.method, call.params) && !protocol.Leases(call.method, call.params) {
		return
	}
	settled := make(chan struct{})
	c.mu.Lock()
	earlier := c.settled
	c.settled = settled
	c.mu.Unlock()
	go func() {
		ctx := context.Background()
		release := func() {
			answer, _ := c.await(ctx, call)
			if ids := protocol.Leased(call.method, call.params, answer.Result); len(ids) > 0 {
				// This fails only with the connection, whose end releases them too.
				_ = c.Do(ctx, protocol.InboxRelease, protocol.Release{IDs: ids, Untried: true}, nil)
			}
		}
		<-call.sent
		err := c.Do(ctx, protocol.CallsCancel, protocol.CancelCall{ID: strconv.AppendInt(nil, call.id, 10)}, nil)
		if err == nil || len(call.answer) > 0 {
			release()
		} else {
			go release() // an older sidecar cannot cancel, and later reads must not wait out this one
		}
		<-earlier
		close(settled)
	}()
}

func (c *Client) whenSettled() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.settled
}

func (c *Client) receive() {
	defer close(c.closed)
	for {
		var r response
		line, err := c.lines.Recv()
		if err != nil || fastjson.Unmarshal(line, &r) != nil {
			_ = c.lines.Close()
			return
		}
		if r.Method == protocol.InboxWake {
			c.notified(r.Params)
		} else {
			c.deliver(r)
		}
	}
}

func (c *Client) deliver(r response) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if answer := c.pending[r.ID]; answer != nil {
		delete(c.pending, r.ID)
		answer <- r
	}
}
