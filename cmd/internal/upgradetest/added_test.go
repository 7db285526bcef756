//go:build upgrade

package upgradetest

import (
	"slices"
	"testing"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/meshmail/meshmail/mesh/message"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// withAddedFields returns a record with fields that no release knows, laid out as docs/architecture.md says.
func withAddedFields(t *testing.T, record []byte) []byte {
	var array msgpack.RawMessage
	mt.Must(t, msgpack.Unmarshal(record, &array))
	return append(array, encode(t, map[string][]byte{"test number": encode(t, 7), "test nested": encode(t, map[string][]string{"a": {"b"}})})...)
}

func encode(t *testing.T, v any) []byte {
	data, err := msgpack.Marshal(v)
	mt.Must(t, err)
	return data
}

const prefix = "$JS.EVENT.MM."

func TestReleasePassesOverAddedFields(t *testing.T) {
	eachRelease(t, func(t *testing.T, m *mt.Mesh) {
		ann, bob := m.Start("ann", "--join", "news"), m.Start("bob", "--join", "news", "--role", "work")
		take(bob, ann.DM("bob", "read"), "read")
		stop(ann, bob)

		js := m.Operator().Store.JetStream()
		put := func(subject string, record []byte) {
			_, err := js.Publish(t.Context(), subject, withAddedFields(t, record))
			mt.Must(t, err)
		}
		for name, subject := range map[string]string{"POSITIONS": prefix + "pos.bob", "DIRECTORY": prefix + "dir.agent.bob"} {
			stream, err := js.Stream(t.Context(), name)
			mt.Must(t, err)
			last, err := stream.GetLastMsgForSubject(t.Context(), subject)
			mt.Must(t, err)
			put(subject, last.Data)
		}
		for text, subject := range map[string]string{"mail": "mail.bob.ann", "post": "chan.post.news.ann", "request": "ask.work.ann"} {
			put(prefix+subject, encode(t, []any{1, map[string]any{"from": "ann", "text": text, "expires": message.DefaultExpiry}}))
		}

		// The post shows that bob's card was read, and the lack of the first mail that its position was.
		bob = m.Start("bob", "--role", "work")
		mt.Equal(t, slices.Sorted(slices.Values(mt.Texts(bob.Drain()))), []string{"mail", "post", "request"})
	})
}
