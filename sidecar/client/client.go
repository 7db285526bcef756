// Package client talks to a running sidecar. It does not link the broker.
//
//	c, err := client.Dial(ctx, socket) // the path that `meshmail sidecar` prints
//	id, err := c.DM(ctx, "bob", "Is the schema final?")
//	answer, err := c.Read(ctx, protocol.Read{ReplyTo: id, WaitMs: 60_000})
//	acked, err := c.Ack(ctx, message.IDs(answer.Shown)...)
package client

import (
	"context"
	"io"
	"net"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/segmentio/encoding/json"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// Client is one connection, and so one holder of leases. It is safe for
// concurrent use. Its errors match the codes of package message with errors.Is.
type Client struct {
	lines *protocol.Lines
	wakes chan protocol.Wake
	// closed is closed once the connection has ended.
	closed chan struct{}

	mu      sync.Mutex
	lastID  int64
	pending map[int64]chan response
	// settled is closed once every abandoned call has given back what it leased.
	settled chan struct{}
}

// Dial connects to a sidecar's socket.
func Dial(ctx context.Context, socket string) (*Client, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, message.Unreachable.Errorf("no sidecar answers: %w", err)
	}
	return New(conn), nil
}

// New returns a client over any connection, such as the pipes of `meshmail sidecar --stdio`.
func New(conn io.ReadWriteCloser) *Client {
	c := &Client{
		lines: protocol.NewLines(conn), wakes: make(chan protocol.Wake, 1), closed: make(chan struct{}),
		pending: map[int64]chan response{}, settled: make(chan struct{}),
	}
	close(c.settled)
	go c.receive()
	return c
}

// Tools lists the sidecar's tools.
func (c *Client) Tools(ctx context.Context) ([]protocol.Tool, error) {
	var list protocol.ToolList
	err := c.Do(ctx, protocol.ToolsList, nil, &list)
	return list.Tools, err
}

// Args is a tool's arguments.
type Args map[string]any

// Call runs a tool. A result that is an error comes back as one too.
func (c *Client) Call(ctx context.Context, tool string, args Args) (protocol.CallResult, error) {
	// Encoding would quietly mend invalid UTF-8.
	if text, ok := args["text"].(string); ok && !utf8.ValidString(text) {
		return protocol.CallResult{}, message.CheckText(text)
	}
	raw, err := json.Marshal(args)
	if err != nil {
		return protocol.CallResult{}, err
	}
	return c.CallRaw(ctx, protocol.Call{Name: tool, Arguments: raw})
}

// CallRaw is Call with encoded arguments, and a budget if wanted.
func (c *Client) CallRaw(ctx context.Context, call protocol.Call) (result protocol.CallResult, err error) {
	if err = c.Do(ctx, protocol.ToolsCall, call, &result); err == nil && result.IsError {
		failure := struct{ Code message.Code }{message.Internal}
		_ = json.Unmarshal(result.Data, &failure)
		err = failure.Code.Errorf("%s", result.Text)
	}
	return result, err
}

// Send runs one of the sending tools and returns the message's id.
func (c *Client) Send(ctx context.Context, tool string, args Args) (string, error) {
	result, err := c.Call(ctx, tool, args)
	var sent struct{ ID string }
	if err == nil {
		err = json.Unmarshal(result.Data, &sent)
	}
	return sent.ID, err
}

// DM sends direct mail.
func (c *Client) DM(ctx context.Context, to, text string) (id string, err error) {
	return c.Send(ctx, "mesh_dm", Args{"to": to, "text": text})
}

// Anycast sends a request to one holder of a role.
func (c *Client) Anycast(ctx context.Context, role, text string) (id string, err error) {
	return c.Send(ctx, "mesh_anycast", Args{"role": role, "text": text})
}

// Post posts to a channel.
func (c *Client) Post(ctx context.Context, channel, text string) (id string, err error) {
	return c.Send(ctx, "mesh_send", Args{"channel": channel, "text": text})
}

// Reply answers a message.
func (c *Client) Reply(ctx context.Context, to, text string) (id string, err error) {
	return c.Send(ctx, "mesh_reply", Args{"id": to, "text": text})
}

// Read leases the most urgent messages that fit. If ctx ends first, the wait
// ends and nothing stays leased.
func (c *Client) Read(ctx context.Context, read protocol.Read) (result protocol.ReadResult, err error) {
	err = c.Do(ctx, protocol.InboxRead, read, &result)
	return result, err
}

// Ack confirms ids that a read showed, and returns those that now stand confirmed.
func (c *Client) Ack(ctx context.Context, ids ...string) ([]string, error) {
	var result protocol.AckResult
	err := c.Do(ctx, protocol.InboxAck, protocol.Ack{IDs: append([]string{}, ids...)}, &result)
	return result.Acked, err
}

// Release gives leased ids back, to be shown again after delay.
func (c *Client) Release(ctx context.Context, delay time.Duration, ids ...string) ([]string, error) {
	var result protocol.ReleaseResult
	err := c.Do(ctx, protocol.InboxRelease, protocol.Release{IDs: append([]string{}, ids...), DelayMs: delay.Milliseconds()}, &result)
	return result.Released, err
}

// Subscribe returns a channel that holds the newest wake notice.
func (c *Client) Subscribe(ctx context.Context) (<-chan protocol.Wake, error) {
	return c.wakes, c.Do(ctx, protocol.InboxSubscribe, nil, nil)
}

func (c *Client) notified(params []byte) {
	var notice protocol.Wake
	if json.Unmarshal(params, &notice) != nil {
		return
	}
	for {
		select {
		case c.wakes <- notice:
			return
		case <-c.wakes:
		}
	}
}
