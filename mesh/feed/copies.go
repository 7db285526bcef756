package feed

import (
	"strconv"
	"time"

	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// Copy is a message that the agent sent, or a request that it took.
type Copy struct {
	Seq      uint64        `msgpack:"seq"`
	Kind     message.Kind  `msgpack:"kind"`
	To       string        `msgpack:"to"`
	Envelope wire.Envelope `msgpack:"envelope"`
	// Time is when the send began, in Unix nanoseconds. The copy is stored a little later.
	Time int64 `msgpack:"time"`
}

// Schema implements wire.Record.
func (Copy) Schema() wire.Schema { return wire.CopySchema }

// KeepCopy adds a copy of a message to the agent's log, a little later.
func (c *Client) KeepCopy(origin message.Store, copied Copy) {
	c.store.Async.Edit(func(pending []store.Pending) []store.Pending {
		// History pages by time, so sends that overlapped must not be stored out of its order.
		copied.Time = max(copied.Time, c.lastCopy+1)
		c.lastCopy = copied.Time
		return append(pending, store.Pending{Subject: wire.Copy(c.store.Agent(), wire.Token(origin)), Body: copied})
	})
}

// Copies returns the feed of what an agent has sent, and of the requests that it took.
func Copies(agent string) Feed { return CopiesFrom(agent, "*") }

// CopiesFrom narrows Copies to one store. The feed has no kind of its own.
func CopiesFrom(agent, store string) Feed {
	return newFeed("", wire.LogStream(agent), wire.Copy(agent, store))
}

// CopyRecord decodes a Copy.
func CopyRecord(s store.Message) Record {
	var copied Copy
	err := wire.Decode(s.Data, &copied)
	origin, _ := strconv.ParseUint(wire.FromEnd(s.Subject, 0), 10, 32)
	env, at := copied.Envelope, time.Unix(0, copied.Time).UTC()
	r := Record{Seq: copied.Seq, At: s.Seq, Fault: err, Expires: at.Add(env.Expires), Item: message.Item{
		ID: message.Store(origin).ID(copied.Seq), Kind: copied.Kind, From: env.From, Text: env.Text, Time: at,
		ReplyTo: env.ReplyTo, Thread: env.Thread, Outcome: env.Outcome, To: copied.To, Attachments: env.Attachments, Depth: env.Depth, Cost: env.Cost,
	}}
	if copied.Kind == message.Anycast {
		r.Role, r.To = copied.To, ""
	}
	return r
}
