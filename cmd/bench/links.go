package main

import (
	"bufio"
	"net"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/segmentio/encoding/json" // so that the host's own decoding weighs little

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// link is a sender and a reader, joined through one interface.
type link struct {
	through string
	send    func(text string)
	// read takes what waits, or with wait what comes next, and returns how many messages that was.
	read func(wait bool) int
	// confirm clears what read took.
	confirm func()
	// rest, if set, finishes a confirmation that would otherwise fall into the next sample.
	rest func()
	// load sends n messages by the quickest way.
	load func(n int, text string)
}

const longWait = 50 * time.Second

// links returns one link of each kind, the baseline first.
func (r *rig) links() []link { return []link{r.bareLink(), r.mcpLink(), r.rpcLink(), r.goLink()} }

// bareLink is a synced stream and a pull consumer, with nothing of meshmail's between.
func (r *rig) bareLink() link {
	sender, reader, subject := r.jetStream(), r.jetStream(), r.name()
	stream := must(reader.CreateStream(r.ctx, jetstream.StreamConfig{Name: subject, Subjects: []string{subject}}))
	consumer := must(stream.CreateConsumer(r.ctx, jetstream.ConsumerConfig{Durable: "reader", AckWait: time.Hour}))
	var taken []jetstream.Msg
	l := link{through: "nats.go", send: func(text string) { must(sender.Publish(r.ctx, subject, []byte(text))) }}
	l.read = func(wait bool) int {
		if wait {
			taken = append(taken, must(consumer.Next(jetstream.FetchMaxWait(longWait))))
			return 1
		}
		before := len(taken)
		for m := range must(consumer.FetchNoWait(500)).Messages() {
			taken = append(taken, m)
		}
		return len(taken) - before
	}
	l.confirm = func() {
		for _, m := range taken {
			check(m.Ack())
		}
		taken = nil
		check(reader.Conn().Flush())
	}
	l.load = func(n int, text string) { fill(n, func() { l.send(text) }) }
	return l
}

// pair starts two sidecars, and returns the reader's name and a way to load its mailbox.
func (r *rig) pair() (sender, reader *client.Process, to string, load func(int, string)) {
	to = r.name()
	sender, reader = r.sidecar(r.name()), r.sidecar(to)
	return sender, reader, to, func(n int, text string) { fill(n, func() { must(sender.DM(r.ctx, to, text)) }) }
}

func readParams(wait bool) protocol.Read {
	read := protocol.Read{Omit: protocol.OmitText, Budget: 1 << 19}
	if wait {
		read.WaitMs = longWait.Milliseconds()
	}
	return read
}

func (r *rig) goLink() link {
	sender, reader, to, load := r.pair()
	var taken []string
	return link{
		through: "Go", load: load,
		send: func(text string) { must(sender.DM(r.ctx, to, text)) },
		read: func(wait bool) int {
			shown := must(reader.Read(r.ctx, readParams(wait))).Shown
			taken = append(taken, message.IDs(shown)...)
			return len(shown)
		},
		confirm: func() { must(reader.Ack(r.ctx, taken...)); taken = nil },
	}
}

// peer is JSON-RPC as a host in any language speaks it: write a line, read a line.
type peer struct {
	in  *bufio.Reader
	out *json.Encoder
	id  *int
}

func (r *rig) dial(socket string) peer {
	conn := must(new(net.Dialer).DialContext(r.ctx, "unix", socket))
	r.later(func() { _ = conn.Close() })
	return peer{bufio.NewReaderSize(conn, 1<<16), json.NewEncoder(conn), new(int)}
}

type object = map[string]any

func (p peer) call(method string, params, result any) {
	*p.id++
	check(p.out.Encode(object{"jsonrpc": "2.0", "id": *p.id, "method": method, "params": params}))
	answer := struct{ ID, Result, Error any }{Result: result}
	for answer.ID == nil { // a notification
		check(json.Unmarshal(must(p.in.ReadBytes('\n')), &answer))
	}
	expect(answer.Error == nil, "%s: %v", method, answer.Error)
}

func (r *rig) rpcLink() link {
	from, into, to, load := r.pair()
	sender, reader := r.dial(from.Socket), r.dial(into.Socket)
	var taken []string
	return link{
		through: "JSON-RPC", load: load,
		send: func(text string) {
			var result protocol.CallResult
			sender.call(protocol.ToolsCall, object{"name": "mesh_dm", "arguments": object{"to": to, "text": text}}, &result)
			expect(!result.IsError, "%s", result.Text)
		},
		read: func(wait bool) int {
			var result struct {
				Shown []struct{ ID, From, Text string }
			}
			reader.call(protocol.InboxRead, readParams(wait), &result)
			for _, it := range result.Shown {
				taken = append(taken, it.ID)
			}
			return len(result.Shown)
		},
		confirm: func() {
			if len(taken) > 0 {
				reader.call(protocol.InboxAck, protocol.Ack{IDs: taken}, nil)
			}
			taken = nil
		},
	}
}
