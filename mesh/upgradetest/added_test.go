//go:build upgrade

package upgradetest

import (
	"slices"
	"testing"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	mt "github.com/meshmail/meshmail/mesh/meshtest"
	"github.com/meshmail/meshmail/mesh/message"
)

// laterRecord is any record, with fields that no release knows.
type laterRecord struct {
	body   msgpack.RawMessage
	Number int                 `added:"test number"`
	Nested map[string][]string `added:"test nested"`
}

func (laterRecord) Schema() wire.Schema { return wire.Schema{Name: "later", Version: 1} }

func (r laterRecord) MarshalMsgpack() ([]byte, error) { return r.body, nil }

func withAddedFields(t *testing.T, record []byte) []byte {
	var parts []msgpack.RawMessage
	mt.Must(t, msgpack.Unmarshal(record, &parts))
	return wire.Encode(laterRecord{parts[1], 7, map[string][]string{"a": {"b"}}})
}

func TestReleasePassesOverAddedFields(t *testing.T) {
	eachRelease(t, func(t *testing.T, m *mt.Mesh) {
		ann, bob := m.Start("ann", "--join", "news"), m.Start("bob", "--join", "news", "--role", "work")
		take(bob, ann.DM("bob", "read"), "read")
		stop(ann, bob)

		js := m.Operator().JetStream()
		put := func(subject string, record []byte) {
			_, err := js.Publish(t.Context(), subject, withAddedFields(t, record))
			mt.Must(t, err)
		}
		for name, subject := range map[string]string{wire.Positions: wire.Position("bob"), wire.Directory: wire.Entry(wire.AgentEntry, "bob")} {
			stream, err := js.Stream(t.Context(), name)
			mt.Must(t, err)
			last, err := stream.GetLastMsgForSubject(t.Context(), subject)
			mt.Must(t, err)
			put(subject, last.Data)
		}
		for text, subject := range map[string]string{"mail": wire.Mail("bob", "ann"), "post": wire.Post("news", "ann"), "request": wire.Ask("work", "ann")} {
			put(subject, wire.Encode(wire.Envelope{From: "ann", Text: text, Expires: message.DefaultExpiry}))
		}

		// The post shows that bob's card was read, and the lack of the first mail that its position was.
		bob = m.Start("bob", "--role", "work")
		mt.Equal(t, slices.Sorted(slices.Values(mt.Texts(bob.Drain()))), []string{"mail", "post", "request"})
	})
}
