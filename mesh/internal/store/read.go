package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/internal/wire"
)

// Message is a stream's message, before its body is decoded.
type Message struct {
	Subject string
	Seq     uint64
	Time    time.Time
	Data    []byte
}

// Publisher is who the broker let write the message.
func (s Message) Publisher() string { return wire.FromEnd(s.Subject, 0) }

// FromNews reads a direct get's or a republish's message. seq is 0 if it is
// neither, or if its headers cannot be trusted.
func FromNews(m *nats.Msg) Message {
	if !honest(m) {
		return Message{}
	}
	at, _ := time.Parse(time.RFC3339Nano, m.Header.Get(jetstream.TimeStampHeaer))
	return Message{m.Header.Get(jetstream.SubjectHeader), headerNumber(m, jetstream.SequenceHeader), at, m.Data}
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
	// A forger could write "key:value" without the space or the \r, and so make room for bytes that go
	// uncounted. That gains two bytes a line, so the lines are limited to fewer than would hide the broker's.
	return len(m.Header) <= 16 && m.Size()-len(m.Subject)-len(m.Reply)-len(m.Data) <= parsed
}

func headerNumber(m *nats.Msg, key string) uint64 {
	n, _ := strconv.ParseUint(m.Header.Get(key), 10, 64)
	return n
}

// Query is JetStream's direct get request.
type Query struct {
	Seq      uint64     `json:"seq,omitempty"`
	Since    *time.Time `json:"start_time,omitempty"`
	Filter   string     `json:"next_by_subj,omitempty"`
	Last     string     `json:"last_by_subj,omitempty"`
	LastEach []string   `json:"multi_last,omitempty"`
	Batch    int        `json:"batch,omitempty"`
	MaxBytes int        `json:"max_bytes,omitempty"`
}

// Batch is the answer to a query.
type Batch struct {
	Msgs    []Message
	Forged  int    // messages left out because their headers cannot be trusted
	Last    uint64 // the last sequence sent, forged or not
	Pending int    // how many more match
}

// PageBytes bounds what one batch holds in memory.
const PageBytes = 1 << 20

// Get runs a query that has Batch or LastEach set. The helpers in orbit.go would trust any header.
func (c *Conn) Get(ctx context.Context, stream string, q Query) (b Batch, err error) {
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

func collect(ctx context.Context, answers <-chan *nats.Msg) (b Batch, err error) {
	for afterForged := false; ; {
		var m *nats.Msg
		select {
		case m = <-answers:
		case <-ctx.Done():
			return Batch{}, ctx.Err()
		}
		if !honest(m) {
			b.Forged, afterForged = b.Forged+1, true
			continue
		}
		s, status, before := FromNews(m), m.Header.Get("Status"), headerNumber(m, jetstream.LastSequenceHeader)
		switch {
		case s.Seq == 0 && status == "404":
			return Batch{}, nil
		case s.Seq == 0 && status == "503":
			return Batch{}, nats.ErrNoResponders
		case s.Seq == 0 && status != "204":
			return Batch{}, fmt.Errorf("the broker refused a read: %s %s", status, m.Header.Get("Description"))
		case before != b.Last && !afterForged:
			// A cluster can drop part of an answer; reading on would skip mail for good.
			return Batch{}, nats.ErrTimeout
		case s.Seq == 0:
			b.Last, b.Pending = before, int(headerNumber(m, "Nats-Num-Pending"))
			return b, nil
		}
		b.Msgs, b.Last, afterForged = append(b.Msgs, s), s.Seq, false
	}
}

// Each visits every message that matches filter from q's start on.
func (c *Conn) Each(ctx context.Context, stream string, q Query, visit func(Message)) error {
	q.Batch, q.MaxBytes = 1024, PageBytes
	for {
		b, err := c.Get(ctx, stream, q)
		for _, s := range b.Msgs {
			visit(s)
		}
		if err != nil || b.Pending == 0 {
			return err
		}
		q.Seq, q.Since = b.Last+1, nil
	}
}

// First returns the first message at or after q's start. Its seq is 0 if there
// is none, and it has nothing but a seq if it is forged.
func (c *Conn) First(ctx context.Context, stream string, q Query) (Message, error) {
	q.Batch = 1
	b, err := c.Get(ctx, stream, q)
	if len(b.Msgs) == 0 {
		return Message{Seq: b.Last}, err
	}
	return b.Msgs[0], nil
}

// Last returns the message of a subject that keeps one, as First does.
func (c *Conn) Last(ctx context.Context, stream, subject string) (Message, error) {
	if !c.clustered {
		return c.First(ctx, stream, Query{LastEach: []string{subject}})
	}
	return c.FromLeader(ctx, stream, Query{Last: subject})
}

// LastOfEach visits the last message of every subject that matches one of filters.
func (c *Conn) LastOfEach(ctx context.Context, stream string, filters []string, visit func(Message)) error {
	for some := range slices.Chunk(filters, 128) {
		b, err := c.Get(ctx, stream, Query{LastEach: some})
		if err != nil {
			return err
		}
		for _, s := range b.Msgs {
			visit(s)
		}
	}
	return nil
}

// FromLeader reads one message from a stream's leader, which is never behind.
func (c *Conn) FromLeader(ctx context.Context, stream string, q Query) (Message, error) {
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
	return Message{m.Subject, m.Seq, m.Time, m.Data}, err
}

// LastOwn is Last for a stream of which a credential allows only some subjects.
func (c *Conn) LastOwn(ctx context.Context, stream, subject string) (Message, error) {
	m, err := c.Request(ctx, wire.DirectGet(stream)+"."+subject, nil)
	if err != nil {
		return Message{}, err
	}
	return FromNews(m), nil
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

// StreamInfo is a stream's settings and state.
type StreamInfo = jetstream.StreamInfo

// StreamState is how much a stream holds.
type StreamState = jetstream.StreamState

// ErrNoStream is Info's error for a stream that does not exist.
var ErrNoStream = jetstream.ErrStreamNotFound

// Info describes a stream, and sets the clock that Now goes by.
func (c *Conn) Info(ctx context.Context, stream string) (jetstream.StreamInfo, error) {
	var info jetstream.StreamInfo
	asked := time.Now()
	err := c.api(ctx, wire.Info(stream), nil, &info)
	if err == nil {
		// The stamp was made during the round trip, so the clock moves only as far as that requires.
		c.skew.Store(min(max(c.skew.Load(), int64(time.Until(info.TimeStamp))), int64(info.TimeStamp.Sub(asked))))
	}
	return info, err
}

// CountBySubject counts a stream's messages that match a filter.
func (c *Conn) CountBySubject(ctx context.Context, stream, filter string) (map[string]uint64, error) {
	var info StreamInfo
	err := c.api(ctx, wire.Info(stream), map[string]string{"subjects_filter": filter}, &info)
	return info.State.Subjects, err
}

// Streams returns the space's streams that take a subject, or with "" all. A handed account may have others, which are left out. It takes the operator's credential.
func (c *Conn) Streams(ctx context.Context, subject string) (streams []*StreamInfo, err error) {
	err = c.Administer(ctx, func(ctx context.Context) error {
		list := c.js.ListStreams(ctx, jetstream.WithStreamListSubject(subject))
		streams = nil
		for s := range list.Info() {
			if s.Config.Metadata[wire.FormatKey] != "" {
				streams = append(streams, s)
			}
		}
		return list.Err()
	})
	return streams, err
}
