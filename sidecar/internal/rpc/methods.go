package rpc

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/framing/stub"
	"github.com/meshmail/meshmail/mesh/inbox"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/protocol"
	"github.com/meshmail/meshmail/tools"
	"github.com/meshmail/meshmail/tools/meshtools"
)

type method func(*connection, context.Context, json.RawMessage) (any, error)

var methods = map[string]method{
	protocol.ToolsList:      checked(protocol.ToolsList, (*connection).list),
	protocol.ToolsCall:      checked(protocol.ToolsCall, (*connection).call),
	protocol.InboxRead:      checked(protocol.InboxRead, (*connection).read),
	protocol.InboxAck:       checked(protocol.InboxAck, (*connection).ack),
	protocol.InboxRelease:   checked(protocol.InboxRelease, (*connection).release),
	protocol.InboxSubscribe: checked(protocol.InboxSubscribe, (*connection).subscribe),
	protocol.RequestsCancel: checked(protocol.RequestsCancel, (*connection).cancelRole),
	protocol.CallsCancel:    checked(protocol.CallsCancel, (*connection).cancelCall),
	protocol.HostEvent:      checked(protocol.HostEvent, (*connection).event),
	protocol.HostWait:       checked(protocol.HostWait, (*connection).wait),
	protocol.ContextPack:    checked(protocol.ContextPack, (*connection).pack),
	protocol.ContextEnforce: checked(protocol.ContextEnforce, (*connection).enforce),
}

// checked makes a method whose parameters are validated as a tool's arguments are.
func checked[P, R any](name string, run func(*connection, context.Context, P) (R, error)) method {
	shape := tools.NewShape[P](name)
	return func(c *connection, ctx context.Context, raw json.RawMessage) (any, error) {
		params, err := shape.Decode(raw)
		if err != nil {
			return nil, err
		}
		return run(c, ctx, params)
	}
}

func (c *connection) list(context.Context, struct{}) (list protocol.ToolList, err error) {
	for _, t := range meshtools.Registry {
		schema, err := json.Marshal(t.Schema())
		if err != nil {
			return list, err
		}
		list.Tools = append(list.Tools, protocol.Tool{Name: t.Name, Title: t.Title, Description: t.Description, InputSchema: schema})
	}
	return list, nil
}

func (c *connection) call(ctx context.Context, p protocol.Call) (tools.Result, error) {
	session := c.Session
	session.Budget, session.Depth = cmp.Or(p.Budget, c.Budget), max(p.Depth, c.Depth)
	return session.Call(ctx, p.Name, p.Arguments), nil
}

func (c *connection) read(ctx context.Context, p protocol.Read) (protocol.ReadResult, error) {
	q := inbox.Query{
		Budget: cmp.Or(p.Budget, c.Budget), Limit: p.Limit, Peek: p.Peek,
		Wait: time.Duration(p.WaitMs) * time.Millisecond, AckCommand: framing.Line(p.AckCommand),
	}
	if !framing.Fits(q.AckCommand, q.Budget/2) {
		return protocol.ReadResult{}, message.Invalid.Errorf("ackCommand takes more than half the budget")
	}
	if p.ReplyTo != "" {
		ref, err := message.ParseID(p.ReplyTo)
		if err != nil {
			return protocol.ReadResult{}, err
		}
		q.ReplyTo = ref.ID()
	}
	answer, err := c.Reader.Read(ctx, q)
	switch p.Omit {
	case protocol.OmitText:
		answer.Text = ""
	case protocol.OmitBodies:
		for i := range answer.Shown {
			answer.Shown[i].Text = ""
		}
	}
	return protocol.ReadResult{Text: answer.Text, Shown: answer.Shown, Held: answer.Held, Notes: answer.Notes}, err
}

func (c *connection) ack(ctx context.Context, p protocol.Ack) (protocol.AckResult, error) {
	acked, err := c.Inbox.Ack(ctx, p.IDs)
	return protocol.AckResult{Acked: acked}, err
}

func (c *connection) release(ctx context.Context, p protocol.Release) (protocol.ReleaseResult, error) {
	return protocol.ReleaseResult{Released: c.Reader.Release(ctx, p.IDs, time.Duration(p.DelayMs)*time.Millisecond, !p.Untried)}, nil
}

func (c *connection) subscribe(context.Context, struct{}) (struct{}, error) {
	c.subscribed.Do(func() {
		waker := c.host.Subscribe()
		go func() {
			defer waker.Close()
			for {
				notice, err := waker.Next(c.listening)
				if err != nil || c.notify(protocol.InboxWake, notice) != nil {
					return
				}
			}
		}()
	})
	return struct{}{}, nil
}

func (c *connection) cancelRole(ctx context.Context, p protocol.CancelRole) (meshtools.Cancelled, error) {
	return c.CancelAll(ctx, p.Role)
}

// cancelCall returns once the call has ended. A call that is unknown has ended already.
func (c *connection) cancelCall(ctx context.Context, p protocol.CancelCall) (struct{}, error) {
	c.mu.Lock()
	target := c.calls[string(p.ID)]
	c.mu.Unlock()
	if target != nil {
		target.cancel(errCancelled)
		select {
		case <-target.done:
		case <-ctx.Done():
		}
	}
	return struct{}{}, nil
}

func (c *connection) event(ctx context.Context, p protocol.Event) (protocol.Notice, error) {
	host := c.host.For(ctx, p)
	return protocol.Notice{Text: host.Event(ctx, p), Moved: (p.Event == protocol.Vacate || p.Event == protocol.Hide) && host != c.host}, nil
}

func (c *connection) wait(ctx context.Context, p protocol.Wait) (protocol.Notice, error) {
	listening, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(c.listening, stop)()
	text := c.host.For(ctx, protocol.Event{Session: p.Session}).Wait(listening)
	return protocol.Notice{Text: text}, ctx.Err()
}

func (c *connection) pack(ctx context.Context, p protocol.Pack) (protocol.PackResult, error) {
	id, text, err := c.Pack(ctx, p.ToolName, p.ToolCallID, p.Text)
	return protocol.PackResult{ID: id, Text: text}, err
}

func (c *connection) enforce(ctx context.Context, p protocol.Enforce) (stub.Result, error) {
	return c.Enforce(ctx, p.Messages, p.Settings, p.TurnIndex)
}
