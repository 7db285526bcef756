package mesh_test

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestInvitationCoversKindsThatDoNotExistYet(t *testing.T) {
	t.Parallel()
	m := shared(t)
	bobs, eves := invite(m, "bob"), invite(m, "eve")
	bob, _, err := dial(t, bobs, nats.UserCredentials(bobs))
	mt.Must(t, err)
	eve, complaints, err := dial(t, eves, nats.UserCredentials(eves))
	mt.Must(t, err)

	// The release that brings the first such kind does this, with the keys. The invitations stay as they are.
	js := m.Operator().Store.JetStream()
	for name, subject := range map[string]string{wire.Directory: wire.Shared("*", "*", "*"), wire.FileStream("bob"): wire.Own("*", "*", "bob")} {
		stream, err := js.Stream(t.Context(), name)
		mt.Must(t, err)
		config := stream.CachedInfo().Config
		config.Subjects = append(config.Subjects, subject)
		_, err = js.UpdateStream(t.Context(), config)
		mt.Must(t, err)
	}
	request := func(nc *nats.Conn, subject, body string) []byte {
		t.Helper()
		answer, err := nc.Request(subject, []byte(body), mt.Patience)
		mt.Must(t, err)
		return answer.Data
	}
	for _, c := range []struct {
		subject, stream string
		writer, reader  *nats.Conn
	}{
		{wire.Shared("novel", "k", "bob"), wire.Directory, bob, eve},
		{wire.Own("novel", "k", "bob"), wire.FileStream("bob"), bob, bob},
		{wire.Addressed("bob", "novel", "k", "eve"), wire.LogStream("bob"), eve, bob},
	} {
		mt.Must(t, wire.Response(request(c.writer, c.subject, "state"), nil))
		last := fmt.Sprintf(`{"last_by_subj":%q}`, c.subject)
		mt.Equal(t, request(c.reader, wire.DirectGet(c.stream), last), []byte("state"))
		mt.Must(t, wire.Response(request(c.reader, wire.LeaderGet(c.stream), last), nil))
	}
	for _, to := range []string{"bob", wire.Everyone} {
		signals, err := bob.SubscribeSync(wire.Signal(to, "*", "*"))
		mt.Must(t, err)
		mt.Must(t, bob.Flush())
		mt.Must(t, eve.Publish(wire.Signal(to, "novel", "eve"), nil))
		_, err = signals.NextMsg(mt.Patience)
		mt.Must(t, err)
	}

	refused := refusalCheck(t, complaints)
	for _, forged := range []string{
		wire.Shared("novel", "k", "bob"), wire.Own("novel", "k", "bob"), wire.Addressed("eve", "novel", "k", "bob"),
		wire.Signal(wire.Everyone, "novel", "bob"), wire.Live(wire.Shared("novel", "k", "eve")),
	} {
		refused("publishing to "+forged, eve.Publish(forged, nil))
		refused("a reply to "+forged, eve.PublishRequest(wire.Info(wire.Directory), forged, nil))
	}
	for _, subject := range []string{
		wire.DirectGet(wire.FileStream("bob")) + "." + wire.Own("novel", "k", "bob"), wire.LeaderGet(wire.FileStream("bob")),
		wire.DirectGet(wire.LogStream("bob")) + "." + wire.Addressed("bob", "novel", "k", "eve"), wire.Delete(wire.Directory),
	} {
		refused("publishing to "+subject, eve.Publish(subject, nil))
	}
	for _, subject := range []string{
		wire.Own("*", "*", "bob"), wire.Addressed("bob", "*", "*", "*"), wire.Live(wire.Addressed("bob", "*", "*", "*")), wire.Signal("bob", "*", "*"), wire.Signal("*", "*", "*"),
	} {
		_, err := eve.SubscribeSync(subject)
		refused("subscribing to "+subject, err)
	}
	// An agent that knows none of these kinds passes over them.
	agent := mt.New(t).Start("bob", "--creds", bobs)
	sent := agent.DM("bob", "as before")
	mt.Equal(t, []string{agent.Next().ID}, []string{sent})
	mt.Contains(t, agent.Call("mesh_roster", nil, nil), "eve")
}
