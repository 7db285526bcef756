package rpc

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/framing/stub"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/protocol"
	"github.com/meshmail/meshmail/tools"
	"github.com/meshmail/meshmail/tools/inbox"
	"github.com/meshmail/meshmail/tools/meshtools"
)

type method func(*connection, json.RawMessage) (any, error)

var methods = map[string]method{
	protocol.ToolsList:      closed(protocol.ToolsList, (*connection).list),
	protocol.ToolsCall:      closed(protocol.ToolsCall, (*connection).call),
	protocol.InboxRead:      closed(protocol.InboxRead, (*connection).read),
	protocol.InboxAck:       closed(protocol.InboxAck, (*connection).ack),
	protocol.InboxRelease:   closed(protocol.InboxRelease, (*connection).release),
	protocol.InboxSubscribe: closed(protocol.InboxSubscribe, (*connection).subscribe),
	protocol.RequestsCancel: closed(protocol.RequestsCancel, (*connection).cancelRole),
	protocol.HostEvent:      closed(protocol.HostEvent, (*connection).event),
	protocol.HostWait:       closed(protocol.HostWait, (*connection).wait),
	protocol.ContextPack:    closed(protocol.ContextPack, (*connection).pack),
	protocol.ContextEnforce: closed(protocol.ContextEnforce, (*connection).enforce),
}

// closed checks a method's parameters as a tool's arguments are checked.
func closed[P, R any](name string, run func(*connection, P) (R, error)) method {
	shape := tools.NewShape[P](name)
	return func(c *connection, raw json.RawMessage) (any, error) {
		params, err := shape.Decode(raw)
		if err != nil {
			return nil, err
		}
		return run(c, params)
	}
}

func (c *connection) list(struct{}) (list protocol.ToolList, err error) {
	for _, t := range meshtools.Registry {
		schema, err := json.Marshal(t.Schema())
		if err != nil {
			return list, err
		}
		list.Tools = append(list.Tools, protocol.Tool{Name: t.Name, Title: t.Title, Description: t.Description, InputSchema: schema})
	}
	return list, nil
}

func (c *connection) call(p protocol.Call) (tools.Result, error) {
	session := c.Session
	session.Budget, session.Depth = cmp.Or(p.Budget, c.Budget), max(p.Depth, c.Depth)
	return session.Call(c.ctx, p.Name, p.Arguments), nil
}

func (c *connection) read(p protocol.Read) (protocol.ReadResult, error) {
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
	answer, err := c.Reader.Read(c.ctx, q)
	switch p.Omit {
	case protocol.OmitText:
		answer.Text = ""
	case protocol.OmitBodies:
		for i := range answer.Shown {
			answer.Shown[i].Text = ""
		}
	}
	return protocol.ReadResult{Text: answer.Text, Shown: answer.Shown, Held: answer.Held}, err
}

func (c *connection) ack(p protocol.Ack) (protocol.AckResult, error) {
	acked, err := c.Inbox.Ack(c.ctx, p.IDs)
	return protocol.AckResult{Acked: acked}, err
}

func (c *connection) release(p protocol.Release) (protocol.ReleaseResult, error) {
	return protocol.ReleaseResult{Released: c.Reader.Release(c.ctx, p.IDs, time.Duration(p.DelayMs)*time.Millisecond, !p.Untried)}, nil
}

func (c *connection) subscribe(struct{}) (struct{}, error) {
	c.subscribed.Do(func() {
		waker := c.host.Subscribe()
		c.background.Go(func() {
			defer waker.Close()
			for {
				notice, err := waker.Next(c.listening)
				if err != nil || c.server.Notify(c.ctx, protocol.InboxWake, notice) != nil {
					return
				}
			}
		})
	})
	return struct{}{}, nil
}

func (c *connection) cancelRole(p protocol.CancelRole) (meshtools.Cancelled, error) {
	return c.CancelAll(c.ctx, p.Role)
}

func (c *connection) event(p protocol.Event) (protocol.Notice, error) {
	host := c.host.For(c.ctx, p)
	return protocol.Notice{Text: host.Event(c.ctx, p), Moved: p.Event == protocol.Vacate && host != c.host}, nil
}

func (c *connection) wait(p protocol.Wait) (protocol.Notice, error) {
	text := c.host.For(c.ctx, protocol.Event{Session: p.Session}).Wait(c.listening)
	return protocol.Notice{Text: text}, c.ctx.Err()
}

func (c *connection) pack(p protocol.Pack) (protocol.PackResult, error) {
	id, text, err := c.Pack(c.ctx, p.ToolName, p.ToolCallID, p.Text)
	return protocol.PackResult{ID: id, Text: text}, err
}

func (c *connection) enforce(p protocol.Enforce) (stub.Result, error) {
	return c.Enforce(c.ctx, p.Messages, p.Settings, p.TurnIndex)
}
