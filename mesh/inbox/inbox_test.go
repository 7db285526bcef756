package inbox_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/inbox"
	"github.com/meshmail/meshmail/mesh/message"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// open returns an inbox in this process, for what a sidecar has no flag for.
func open(m *mt.Mesh, agent string, opts inbox.Options) *inbox.Inbox {
	mt.Must(m.T, m.Operator().Provision(m.T.Context(), agent, opts.Roles, admin.Limits{}))
	cred, err := m.Keys().Issue(mt.Space, agent, opts.Roles)
	mt.Must(m.T, err)
	conn, err := mesh.Connect(mesh.Options{Credential: cred, Route: mesh.Route{Dial: m.Broker().Dial}})
	mt.Must(m.T, err)
	opts.Render = framing.Inbox
	in := inbox.New(conn, opts)
	m.T.Cleanup(func() {
		mt.Must(m.T, in.Close(context.Background(), true))
		conn.Close()
	})
	return in
}

func TestClaimOfASilentHostPassesOn(t *testing.T) {
	m := mt.New(t)
	alice, other := m.Start("alice"), m.Start("other", "--role", "worker")
	silent := open(m, "silent", inbox.Options{Roles: []string{"worker"}, Idle: time.Millisecond})
	id := alice.Ask("worker", "job")
	answer, err := silent.NewReader().Read(t.Context(), inbox.Query{Budget: message.DefaultBudget})
	mt.Must(t, err)
	mt.Equal(t, message.IDs(answer.Shown), []string{id})
	if it := other.Next(); it.ID != id || it.Deliveries != 2 {
		t.Fatalf("got %+v", it)
	}
}

func TestTwoProcessesUnderOneNameMergeWhatTheyConfirmed(t *testing.T) {
	m := mt.New(t)
	alice := m.Start("alice")
	first, second := open(m, "bob", inbox.Options{}), open(m, "bob", inbox.Options{})
	ids := []string{alice.DM("bob", "1"), alice.DM("bob", "2"), alice.DM("bob", "3")}
	for i, in := range []*inbox.Inbox{first, second} {
		_, err := in.NewReader().Read(t.Context(), inbox.Query{Budget: message.DefaultBudget})
		mt.Must(t, err)
		acked, err := in.Ack(t.Context(), ids[2*i:2*i+1])
		mt.Must(t, err)
		mt.Equal(t, acked, ids[2*i:2*i+1])
	}
	mt.Equal(t, message.IDs(m.Start("bob").Drain()), ids[1:2])
}

func TestOldReadMailGoesAndUnreadMailStays(t *testing.T) {
	m := mt.New(t)
	alice := m.Start("alice", "--keep", "1s")
	bob := m.Start("bob")
	unread, read := alice.DM("bob", "unread"), alice.DM("bob", "was read")
	bob.Read(protocol.Read{})
	bob.Ack(read)
	mt.Eventually(t, "a start finds the read mail too old", func() bool {
		bob.Process.Stop()
		bob = m.Start("bob")
		return !strings.Contains(bob.Call("mesh_history", nil, nil), "was read")
	})
	mt.Equal(t, message.IDs(bob.Drain()), []string{unread})
}
