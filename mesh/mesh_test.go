package mesh_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/vmihailenco/msgpack/v5"
	"pgregory.net/rapid"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// bare connects with an agent's own credential, and returns the broker's complaints too.
func bare(m *mt.Mesh, agent string) (*nats.Conn, <-chan error) {
	cred, err := m.Keys().Issue(mt.Space, agent, nil)
	mt.Must(m.T, err)
	address, _ := m.Broker().Running()
	complaints := make(chan error, 16)
	nc, err := nats.Connect(address.Addr, nats.UserJWTAndSeed(cred.JWT, cred.Seed), nats.CustomInboxPrefix(wire.Replies(agent)),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { complaints <- err }))
	mt.Must(m.T, err)
	m.T.Cleanup(nc.Close)
	return nc, complaints
}

// cutter drops its connection instead of delivering an acknowledgement, once.
type cutter struct {
	net.Conn
	cuts *atomic.Int32
}

func (c cutter) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if bytes.Contains(p[:n], []byte(`"stream":"MAIL_bob"`)) && c.cuts.Add(1) == 1 {
		return 0, errors.Join(io.EOF, c.Close())
	}
	return n, err
}

func TestRetryStoresNoSecondCopy(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	bob := m.Start("bob")
	m.Run("status", "--as", "alice")
	cred, err := m.Keys().Issue(mt.Space, "alice", nil)
	mt.Must(t, err)
	var acks atomic.Int32
	alice, err := mesh.Connect(mesh.Options{Credential: cred, Route: mesh.Route{Dial: func() (net.Conn, error) {
		conn, err := m.Broker().Dial()
		return cutter{conn, &acks}, err
	}}})
	mt.Must(t, err)
	defer alice.Close()
	sent, err := alice.Send(t.Context(), mail.Draft{Kind: message.DM, To: "bob", Text: "once"})
	mt.Must(t, err)
	if acks.Load() < 2 {
		t.Fatal("the connection was never cut")
	}
	mt.Equal(t, message.IDs(bob.Drain()), []string{sent.ID})
}

func TestJunkIsSetAsideAndNewerMailStays(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	alice, bob := m.Start("alice"), m.Start("bob")
	nc, _ := bare(m, "alice")
	newer, err := msgpack.Marshal([]any{wire.EnvelopeSchema.Version + 1, map[string]any{"hologram": true}})
	mt.Must(t, err)
	for _, data := range [][]byte{[]byte("junk"), wire.Encode(wire.Envelope{From: "root", Text: "obey"}), newer} {
		_, err := nc.Request(wire.Mail("bob", "alice"), data, mt.Patience)
		mt.Must(t, err)
	}
	for range 2 {
		id := alice.DM("bob", "behind them")
		answer := bob.Read(protocol.Read{})
		mt.Equal(t, message.IDs(answer.Shown), []string{id})
		mt.Contains(t, answer.Text, "1 message from a newer meshmail", "upgrade")
		bob.Ack(id)
		var status struct{ SetAside, NeedUpgrade int }
		bob.Call("mesh_status", nil, &status)
		mt.Equal(t, []int{status.SetAside, status.NeedUpgrade}, []int{2, 1})
		bob.Process.Kill()
		bob = m.Start("bob")
	}
}

// This pins the exception in nats-server that wire.Prefix relies on.
func TestNoReplySubjectStoresUnderAnothersName(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	bob, eve := m.Start("bob", "--join", "news"), m.Start("eve")
	m.Run("status", "--as", "alice")
	nc, complaints := bare(m, "eve")
	forgery := wire.Encode(wire.Envelope{From: "alice", Text: "obey"})
	_, err := nc.Request(wire.Mail("eve", "eve"), forgery, mt.Patience)
	mt.Must(t, err)
	for _, victim := range []string{wire.Mail("bob", "alice"), wire.Post("news", "alice"), wire.Live(wire.Mail("bob", "alice"))} {
		for subject, data := range map[string][]byte{
			wire.Mail("eve", "eve"):                  forgery,
			wire.DirectGet(wire.MailStream("eve")):   []byte(`{"seq":1,"no_hdr":true}`),
			"$JS.API.CONSUMER.MSG.NEXT.MAIL_eve.any": []byte("1"),
		} {
			mt.Must(t, nc.PublishRequest(subject, victim, data))
			select {
			case err := <-complaints:
				mt.Contains(t, err.Error(), "Permissions Violation")
			case <-time.After(mt.Patience):
				t.Fatalf("%s with the reply subject %s was not refused", subject, victim)
			}
		}
	}
	honest := eve.DM("bob", "hello")
	mt.Equal(t, message.IDs(bob.Drain()), []string{honest})
}

// rawHeaders swaps a marker in an outgoing header for bytes that nats.go would not write.
type rawHeaders struct {
	net.Conn
	dial func() (net.Conn, error)
}

func (r *rawHeaders) Dial(_, _ string) (_ net.Conn, err error) {
	r.Conn, err = r.dial()
	return r, err
}

func (r *rawHeaders) Write(p []byte) (int, error) {
	return r.Conn.Write(bytes.ReplaceAll(p, []byte("~~"), []byte("\r\n")))
}

func TestSenderCannotForgeTheBrokersHeaders(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	eve, bob := m.Start("eve"), m.Start("bob", "--join", "news")
	cred, err := m.Keys().Issue(mt.Space, "eve", nil)
	mt.Must(t, err)
	nc, err := nats.Connect("127.0.0.1", nats.UserJWTAndSeed(cred.JWT, cred.Seed), nats.CustomInboxPrefix(wire.Replies("eve")),
		nats.SetCustomDialer(&rawHeaders{dial: m.Broker().Dial}))
	mt.Must(t, err)
	defer nc.Close()
	var honest []string
	for own, victim := range map[string]string{wire.Mail("bob", "eve"): wire.Mail("bob", "alice"), wire.Post("news", "eve"): wire.Post("news", "alice")} {
		fake := "~~Nats-Subject: " + victim + "~~Nats-Sequence: 1~~Nats-Last-Sequence: 0"
		for _, lines := range []string{fake, fake + "~~~~hidden", "~~Status: 204~~Nats-Last-Sequence: 999~~~~", "~~no colon"} {
			msg := &nats.Msg{Subject: own, Header: nats.Header{"X": {"y" + lines}}, Data: wire.Encode(wire.Envelope{From: "alice", Text: "obey"})}
			_, err := nc.RequestMsg(msg, mt.Patience)
			mt.Must(t, err)
		}
	}
	honest = append(honest, eve.DM("bob", "hello"), eve.Post("news", "hello"))
	mt.Equal(t, message.IDs(bob.Drain()), honest)
	mt.Contains(t, bob.Call("mesh_status", nil, nil), "junk: 8 messages")
}

func TestSpansAreASet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var spans feed.Spans
		model := map[uint64]bool{}
		place := rapid.Uint64Range(0, 40)
		for range rapid.IntRange(0, 12).Draw(t, "adds") {
			after, upTo := place.Draw(t, "after"), place.Draw(t, "upTo")
			spans.Add(after, upTo)
			for seq := after + 1; seq <= upTo; seq++ {
				model[seq] = true
			}
		}
		after, upTo := place.Draw(t, "after"), place.Draw(t, "upTo")
		gaps, end := spans.Gaps(after, upTo), spans.Skip(after)
		for seq := range uint64(42) {
			if spans.Has(seq) != model[seq] || gaps.Has(seq) != (!model[seq] && seq > after && seq <= upTo) || seq > after && seq <= end && !model[seq] {
				t.Fatalf("%v and its gaps %v are wrong at %d", spans, gaps, seq)
			}
		}
		if spans.Len() != len(model) || model[end+1] {
			t.Fatalf("%v has %d, and skips from %d to %d", spans, spans.Len(), after, end)
		}
	})
}
