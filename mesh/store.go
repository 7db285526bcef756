package mesh

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// stored is a stream's message, before its body is decoded.
type stored struct {
	subject string
	seq     uint64
	time    time.Time
	data    []byte
}

// publisher is who the broker let write the message.
func (s stored) publisher() string { return wire.FromEnd(s.subject, 0) }

// asStored reads a direct get's or a republish's message. seq is 0 if it is
// neither, or if its headers cannot be trusted.
func asStored(m *nats.Msg) stored {
	if !honest(m) {
		return stored{}
	}
	at, _ := time.Parse(time.RFC3339Nano, m.Header.Get(jetstream.TimeStampHeaer))
	return stored{m.Header.Get(jetstream.SubjectHeader), headerNumber(m, jetstream.SequenceHeader), at, m.Data}
}

// honest reports whether m's headers are the broker's. It appends the subject
// and sequence to whatever the sender put there, so a sender can get in ahead
// of them, or hide them behind a blank line. The first shows as a repeated key;
// the second as bytes that the parsed headers do not account for.
func honest(m *nats.Msg) bool {
	parsed := len("NATS/1.0\r\n\r\n")
	for key, values := range m.Header {
		if len(values) != 1 {
			return false
		}
		parsed += len(key) + len(": \r\n") + len(values[0])
	}
	// Terse lines save two bytes each, and so few cannot make up for the hidden ones.
	return len(m.Header) <= 16 && m.Size()-len(m.Subject)-len(m.Reply)-len(m.Data) <= parsed
}

func headerNumber(m *nats.Msg, key string) uint64 {
	n, _ := strconv.ParseUint(m.Header.Get(key), 10, 64)
	return n
}

// query is JetStream's direct get request.
type query struct {
	Seq      uint64     `json:"seq,omitempty"`
	Since    *time.Time `json:"start_time,omitempty"`
	Filter   string     `json:"next_by_subj,omitempty"`
	Last     string     `json:"last_by_subj,omitempty"`
	LastEach []string   `json:"multi_last,omitempty"`
	Batch    int        `json:"batch,omitempty"`
	MaxBytes int        `json:"max_bytes,omitempty"`
}

// batch is the answer to a query.
type batch struct {
	msgs    []stored
	forged  int    // messages left out because their headers cannot be trusted
	last    uint64 // the last sequence sent, forged or not
	pending int    // how many more match
}

// pageBytes bounds what one batch holds in memory.
const pageBytes = 1 << 20

// get runs a query that has Batch or LastEach set. The helpers in orbit.go would trust any header.
func (c *Conn) get(ctx context.Context, stream string, q query) (b batch, err error) {
	request, _ := json.Marshal(q)
	const mostLast = 1024 // the broker's limit on an answer to LastEach
	err = c.retry(ctx, func(ctx context.Context) error {
		answers := make(chan *nats.Msg, cmp.Or(q.Batch, mostLast)+1)
		sub, err := c.nc.ChanSubscribe(c.nc.NewInbox(), answers)
		if err != nil {
			return err
		}
		defer func() { _ = sub.Unsubscribe() }()
		if err := c.nc.PublishRequest(wire.DirectGet(stream), sub.Subject, request); err != nil {
			return err
		}
		b, err = collect(ctx, answers)
		return err
	})
	return b, err
}

func collect(ctx context.Context, answers <-chan *nats.Msg) (b batch, err error) {
	for afterForged := false; ; {
		var m *nats.Msg
		select {
		case m = <-answers:
		case <-ctx.Done():
			return batch{}, ctx.Err()
		}
		if !honest(m) {
			b.forged, afterForged = b.forged+1, true
			continue
		}
		s, status, before := asStored(m), m.Header.Get("Status"), headerNumber(m, jetstream.LastSequenceHeader)
		switch {
		case s.seq == 0 && status == "404":
			return batch{}, nil
		case s.seq == 0 && status == "503":
			return batch{}, nats.ErrNoResponders
		case s.seq == 0 && status != "204":
			return batch{}, fmt.Errorf("the broker refused a read: %s %s", status, m.Header.Get("Description"))
		case before != b.last && !afterForged:
			// A cluster can drop part of an answer; reading on would skip mail for good.
			return batch{}, nats.ErrTimeout
		case s.seq == 0:
			b.last, b.pending = before, int(headerNumber(m, "Nats-Num-Pending"))
			return b, nil
		}
		b.msgs, b.last, afterForged = append(b.msgs, s), s.seq, false
	}
}

// each visits every message that matches filter from q's start on.
func (c *Conn) each(ctx context.Context, stream string, q query, visit func(stored)) error {
	q.Batch, q.MaxBytes = 1024, pageBytes
	for {
		b, err := c.get(ctx, stream, q)
		for _, s := range b.msgs {
			visit(s)
		}
		if err != nil || b.pending == 0 {
			return err
		}
		q.Seq, q.Since = b.last+1, nil
	}
}

// first returns the first message at or after q's start. Its seq is 0 if there
// is none, and it has nothing but a seq if it is forged.
func (c *Conn) first(ctx context.Context, stream string, q query) (stored, error) {
	q.Batch = 1
	b, err := c.get(ctx, stream, q)
	if len(b.msgs) == 0 {
		return stored{seq: b.last}, err
	}
	return b.msgs[0], nil
}

// last returns the message of a subject that keeps one, as first does.
func (c *Conn) last(ctx context.Context, stream, subject string) (stored, error) {
	if !c.clustered {
		return c.first(ctx, stream, query{LastEach: []string{subject}})
	}
	return c.fromLeader(ctx, stream, query{Last: subject})
}

// fromLeader reads one message from a stream's leader, which is never behind.
func (c *Conn) fromLeader(ctx context.Context, stream string, q query) (stored, error) {
	var answer struct {
		Message struct {
			Subject string
			Seq     uint64
			Time    time.Time
			Data    []byte
		}
	}
	err := c.api(ctx, wire.LeaderGet(stream), q, &answer)
	if api, ok := errors.AsType[*jetstream.APIError](err); ok && api.ErrorCode == jetstream.JSErrCodeMessageNotFound {
		err = nil
	}
	m := answer.Message
	return stored{m.Subject, m.Seq, m.Time, m.Data}, err
}

// only is last for a stream of which a credential allows only some subjects.
func (c *Conn) only(ctx context.Context, stream, subject string) (stored, error) {
	m, err := c.Request(ctx, wire.DirectGet(stream)+"."+subject, nil)
	if err != nil {
		return stored{}, err
	}
	return asStored(m), nil
}

// Request sends a request until it is answered or patience runs out.
func (c *Conn) Request(ctx context.Context, subject string, data []byte) (m *nats.Msg, err error) {
	err = c.retry(ctx, func(ctx context.Context) error {
		m, err = c.nc.RequestWithContext(ctx, subject, data)
		return err
	})
	return m, err
}

// api calls JetStream's API. The handles in nats.go would each cost a stream
// info request first, which a credential does not allow on every stream.
func (c *Conn) api(ctx context.Context, subject string, request, response any) error {
	var data []byte
	if request != nil {
		data, _ = json.Marshal(request)
	}
	return c.retry(ctx, func(ctx context.Context) error {
		m, err := c.nc.RequestWithContext(ctx, subject, data)
		if err != nil {
			return err
		}
		return wire.Response(m.Data, response)
	})
}

func (c *Conn) info(ctx context.Context, stream string) (jetstream.StreamInfo, error) {
	var info jetstream.StreamInfo
	asked := time.Now()
	err := c.api(ctx, wire.Info(stream), nil, &info)
	if err == nil {
		// The stamp was made during the round trip, so the clock moves only as far as that requires.
		c.skew.Store(min(max(c.skew.Load(), int64(time.Until(info.TimeStamp))), int64(info.TimeStamp.Sub(asked))))
	}
	return info, err
}

// remove deletes one message. One that is already gone is no error.
func (c *Conn) remove(ctx context.Context, stream string, seq uint64) error {
	err := c.api(ctx, wire.Delete(stream), map[string]any{"seq": seq, "no_erase": true}, nil)
	if api, ok := errors.AsType[*jetstream.APIError](err); ok && (api.ErrorCode == errDeleteFailed || api.ErrorCode == errNoSuchSequence) {
		return nil
	}
	return err
}

// put stores a record and returns its sequence. It may be sent more than once,
// so anything but a last value needs a message id among opts.
func (c *Conn) put(ctx context.Context, subject string, r wire.Record, opts ...jetstream.PublishOpt) (*jetstream.PubAck, error) {
	return c.putBytes(ctx, subject, wire.Encode(r), opts...)
}

// putBytes is put for a record that is already encoded, and perhaps sealed.
func (c *Conn) putBytes(ctx context.Context, subject string, data []byte, opts ...jetstream.PublishOpt) (ack *jetstream.PubAck, err error) {
	opts = append(opts, jetstream.WithRetryAttempts(0))
	err = c.retry(ctx, func(ctx context.Context) error {
		if ack, err = c.js.Publish(ctx, subject, data, opts...); errors.Is(err, jetstream.ErrNoStreamResponse) {
			return cmp.Or(c.forgotten(ctx, wire.Recipient(subject)), err)
		}
		return err
	})
	api, ok := errors.AsType[*jetstream.APIError](err)
	switch {
	case !ok:
		return ack, err
	case api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence:
		return nil, message.Conflict.Errorf("another writer came first: %w", err)
	case api.ErrorCode == errNoResources && subject == wire.Position(c.Agent()):
		return nil, message.Full.Errorf("%s", api.Description)
	case api.ErrorCode == errNoResources:
		return nil, diskFull("nothing was stored: " + api.Description)
	case api.ErrorCode == errStoreFailed && strings.HasPrefix(api.Description, "maximum "):
		return nil, message.Full.Errorf("%s", api.Description)
	}
	return nil, fmt.Errorf("the broker could not store it: %w", err)
}

// Lagging is a loop's tries at something that a replica or another node may have yet
// to hear of: one at once, then more after pauses that double up to longest.
func Lagging(longest time.Duration) func(try func() bool) {
	return func(try func() bool) {
		for pause := time.Millisecond; try() && pause <= longest; pause *= 2 {
			time.Sleep(pause)
		}
	}
}
