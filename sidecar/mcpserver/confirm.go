package mcpserver

import (
	"context"
	"encoding/json"
	"os"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshmail/meshmail/tools/meshtools"
)

// A model cannot ack. What an answer showed is confirmed when the host proves
// alive after it: by a request, by a hook, or by outliving it this long.
const outlive = 2 * time.Second

// answer follows one tool call.
type answer struct {
	// extra is how the handler, which is not told the request's id, finds its call.
	extra     *mcp.RequestExtra
	session   meshtools.Session
	ids       []string
	cancelled bool
	at        time.Time
}

// begin reports false if the request's id is in use.
func (c *connection) begin(req *jsonrpc.Request) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.calls[req.ID] != nil {
		return false
	}
	a := &answer{extra: new(mcp.RequestExtra)}
	req.Extra, c.calls[req.ID] = a.extra, a
	c.inFlight.Add(1)
	return true
}

func (c *connection) showed(extra *mcp.RequestExtra, session meshtools.Session, ids []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, a := range c.calls {
		if a.extra == extra {
			a.session, a.ids = session, ids
		}
	}
}

// cancelled counts only before the answer is written: OpenCode cancels calls that succeeded.
func (c *connection) cancelled(params json.RawMessage) {
	var p mcp.CancelledParams
	_ = json.Unmarshal(params, &p)
	id, _ := jsonrpc.MakeID(p.RequestID)
	c.mu.Lock()
	defer c.mu.Unlock()
	if a := c.calls[id]; a != nil {
		a.cancelled = true
	}
}

// finish is called as a call's answer is written, and returns the call if it was a tool's.
func (c *connection) finish(ctx context.Context, id jsonrpc.ID) *answer {
	c.mu.Lock()
	a := c.calls[id]
	delete(c.calls, id)
	if a != nil && len(a.ids) > 0 && !a.cancelled {
		a.at, c.written = time.Now(), append(c.written, a)
		c.arm()
	}
	c.mu.Unlock()
	if a != nil && len(a.ids) > 0 && a.cancelled {
		a.session.Reader.Release(context.WithoutCancel(ctx), a.ids, 0, false)
	}
	return a
}

// arm sets the timer for the oldest unconfirmed answer. It needs mu.
func (c *connection) arm() {
	if c.timer != nil {
		c.timer.Stop()
	}
	if len(c.written) == 0 {
		return
	}
	parent := os.Getppid()
	c.timer = time.AfterFunc(outlive-time.Since(c.written[0].at), func() {
		// A dead host's children can keep its pipe open.
		if os.Getppid() == parent {
			c.confirm(c.ended, time.Now().Add(-outlive))
			c.store(c.ended)
		}
	})
}

// confirm clears what the answers written up to a time showed.
// The caller must then store it: a read can do that with its own write.
func (c *connection) confirm(ctx context.Context, upTo time.Time) {
	c.confirming.Lock()
	defer c.confirming.Unlock()
	c.mu.Lock()
	n := 0
	for n < len(c.written) && !c.written[n].at.After(upTo) && c.ended.Err() == nil {
		n++
	}
	due := c.written[:n]
	if c.written = c.written[n:]; n > 0 {
		c.arm()
	}
	c.mu.Unlock()
	for _, a := range due {
		acked, _ := a.session.Inbox.Confirm(ctx, a.ids) // on failure the mail comes back
		c.inbox.Store(a.session.Inbox)
		c.seat.Confirmed(acked)
	}
}

// store puts confirmations on the broker. If that is away, the inbox does once it is back.
func (c *connection) store(ctx context.Context) {
	if in := c.inbox.Load(); in != nil {
		_ = in.Save(ctx)
	}
}

func (c *connection) stop() {
	c.end()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.written = nil
	c.arm()
}
