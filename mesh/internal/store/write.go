package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// Condition is what must hold for a write to be stored.
type Condition = jetstream.PublishOpt

// Once has the broker drop a repeat of the write, which it knows by the nonce.
func Once(nonce string) Condition { return jetstream.WithMsgID(nonce) }

// IfRevision fails a write with message.Conflict unless its subject's last message has that sequence, or with 0 there is none.
func IfRevision(seq uint64) Condition { return jetstream.WithExpectLastSequencePerSubject(seq) }

// IfRevisionOf is IfRevision for all the subjects that match a filter.
func IfRevisionOf(filter string, seq uint64) Condition {
	return jetstream.WithExpectLastSequenceForSubject(seq, filter)
}

// Purge removes a stream's messages that match a filter and come before a sequence. Either may be zero, for all.
func (c *Conn) Purge(ctx context.Context, stream, filter string, before uint64) error {
	return c.api(ctx, wire.Purge(stream), jetstream.StreamPurgeRequest{Subject: filter, Sequence: before}, nil)
}

// Remove deletes one message. One that is already gone is no error.
func (c *Conn) Remove(ctx context.Context, stream string, seq uint64) error {
	err := c.api(ctx, wire.Delete(stream), map[string]any{"seq": seq, "no_erase": true}, nil)
	if api, ok := errors.AsType[*jetstream.APIError](err); ok && (api.ErrorCode == errDeleteFailed || api.ErrorCode == errNoSuchSequence) {
		return nil
	}
	return err
}

// Put stores a record and returns its sequence. It may be sent more than once,
// so anything but a last value needs Once.
func (c *Conn) Put(ctx context.Context, subject string, r wire.Record, opts ...Condition) (*jetstream.PubAck, error) {
	return c.PutBytes(ctx, subject, wire.Encode(r), opts...)
}

// PutBytes is put for a record that is already encoded, and perhaps sealed.
func (c *Conn) PutBytes(ctx context.Context, subject string, data []byte, opts ...Condition) (ack *jetstream.PubAck, err error) {
	opts = append(opts, jetstream.WithRetryAttempts(0))
	err = c.retry(ctx, func(ctx context.Context) error {
		if ack, err = c.js.Publish(ctx, subject, data, opts...); errors.Is(err, jetstream.ErrNoStreamResponse) {
			return cmp.Or(c.CheckGone(ctx, subject), err)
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

// ByteLimit is the cap, if known, at which a stream refused a message.
type ByteLimit int64

func (n ByteLimit) Error() string {
	if n == 0 {
		return "its limit in bytes"
	}
	return fmt.Sprintf("its limit of %d MiB", n>>20)
}

// ExplainCap turns a stream's refusal at its cap into an error that says what the cap is. Other errors pass.
func (c *Conn) ExplainCap(ctx context.Context, stream string, err error) error {
	if !errors.Is(err, message.Full) || !strings.Contains(err.Error(), "maximum bytes") {
		return err
	}
	posts, _ := c.Info(ctx, wire.Posts) // without it the limit has no figure
	return message.Full.Errorf("%w", ByteLimit(wire.CapacityOf(posts.Config).Cap(stream)))
}
