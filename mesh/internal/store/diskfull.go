package store

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// errNoResources is JetStream's code for a server that has no storage left.
const errNoResources jetstream.ErrorCode = 10023

// RefuseSends answers every diverted send with why, until the connection is closed. It takes the operator's credential.
func (c *Conn) RefuseSends(why error) error {
	answer, _ := json.Marshal(map[string]any{"error": jetstream.APIError{Code: 503, ErrorCode: errNoResources, Description: why.Error()}})
	_, err := c.nc.Subscribe(wire.RefusedSends, func(m *nats.Msg) { _ = m.Respond(answer) }) // a sender that hears nothing asks again
	return errors.Join(err, c.Signals.Flush(context.Background()))
}

// diskFull is a refusal for want of disk. Its code is message.Full, but errors.Is does not say so:
// a sender takes that for a full mailbox, and would remove read mail and blame the mailbox's limit.
type diskFull string

func (d diskFull) Error() string { return string(d) }

func (diskFull) As(target any) bool {
	code, ok := target.(*message.Code)
	if ok {
		*code = message.Full
	}
	return ok
}
