package mesh_test

import (
	"bytes"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// shared returns a home whose broker other machines can reach.
func shared(t *testing.T) *mt.Mesh {
	m := mt.New(t)
	m.Run("up", "--listen", fmt.Sprint("127.0.0.1:", mt.FreePort(t)))
	return m
}

func invite(m *mt.Mesh, name string, flags ...string) (path string) {
	path = filepath.Join(m.T.TempDir(), "invitation")
	m.Run(append([]string{"invite", name, "-o", path}, flags...)...)
	return path
}

// dial connects bare nats.go to the mesh of an invitation, and returns the broker's complaints too.
func dial(t *testing.T, path string, opts ...nats.Option) (*nats.Conn, <-chan error, error) {
	inv, err := admin.ReadInvitation(path)
	mt.Must(t, err)
	pool, complaints := x509.NewCertPool(), make(chan error, 64)
	pool.AppendCertsFromPEM([]byte(inv.CA))
	nc, err := nats.Connect(inv.Servers[0], append(opts, nats.Timeout(mt.Patience), nats.Secure(&tls.Config{RootCAs: pool, ServerName: inv.ServerName}),
		nats.CustomInboxPrefix(wire.Replies(inv.Agents[0].Agent)),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { complaints <- err }))...)
	t.Cleanup(nc.Close)
	return nc, complaints, err
}

func TestSharedMesh(t *testing.T) {
	t.Parallel()
	acrossMachines(t, shared(t))
}

func TestClusterOfOurNodes(t *testing.T) {
	t.Parallel()
	acrossMachines(t, mt.NewCluster(t).Mesh)
}

func TestClusterOfStockServers(t *testing.T) {
	t.Parallel()
	stock, err := exec.CommandContext(t.Context(), "go", "tool", "-n", "nats-server").Output()
	mt.Must(t, err)
	c := mt.NewClusterOf(t, strings.TrimSpace(string(stock)), "-c", admin.NodeConfig)
	acrossMachines(t, c.Mesh)
	stream, err := c.Operator().Store.JetStream().Stream(t.Context(), wire.MailStream("bob"))
	mt.Must(t, err)
	mt.Equal(t, []int{stream.CachedInfo().Config.Replicas}, []int{3})
}

// acrossMachines uses a mesh from other homes, each with nothing but an invitation.
func acrossMachines(t *testing.T, m *mt.Mesh) {
	bobs, eves := invite(m, "bob", "--role", "reviewer", "--count", "2", "--private", "private-ops"), invite(m, "eve", "--role", "other", "--post", "open")
	alice := m.Start("alice", "--join", "private-ops", "--join", "news")
	bob, eve := mt.New(t).Start("bob", "--creds", bobs, "--join", "private-ops", "--join", "news"), mt.New(t).Start("eve", "--creds", eves)
	out, _ := mt.New(t).Command("sidecar", "--creds", bobs).CombinedOutput()
	mt.Contains(t, string(out), "the name bob is held by a sidecar on the machine")
	mt.Contains(t, mt.New(t).StartMCP("any", "--creds", bobs).Instructions, "You are bob-2")

	file := alice.Send("artifact_put", client.Args{"text": "across machines"})
	mt.Contains(t, bob.Call("artifact_retrieve", client.Args{"id": file}, nil), "across machines")
	bob.Send("artifact_put", client.Args{"text": "x"})
	request := alice.Ask("reviewer", "look")
	bob.Reply(bob.Next().ID, "fine")
	mt.Equal(t, []string{alice.Next().ReplyTo}, []string{request})
	waiting := []string{alice.DM("bob", "for bob"), alice.Post("private-ops", "top secret")}
	open := alice.Ask("other", "still open")
	eve.Refused("mesh_join", client.Args{"channel": "private-ops"}, message.Denied, "private")
	eve.Refused("mesh_send", client.Args{"channel": "news", "text": "x"}, message.Denied, "invitation")

	tryForbidden(t, eves)
	waiting = append(waiting, alice.Post("news", "after"))
	for _, id := range waiting {
		mt.Equal(t, []string{bob.Next().ID}, []string{id})
	}
	mt.Equal(t, append(message.IDs(bob.Drain()), eve.Next().ID), []string{open})

	// No credential, another mesh's, and another space's.
	for _, opts := range [][]nats.Option{nil, {nats.UserCredentials(invite(shared(t), "eve"))}} {
		if _, _, err := dial(t, eves, opts...); !errors.Is(err, nats.ErrAuthorization) && !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("a stranger's connection gave %v", err)
		}
	}
	elsewhere := invite(m, "eve", "--space", "elsewhere")
	nc, _, err := dial(t, elsewhere, nats.UserCredentials(elsewhere))
	mt.Must(t, err)
	if _, err := nc.Request(wire.Mail("bob", "eve"), nil, mt.Patience); !errors.Is(err, nats.ErrNoResponders) {
		t.Fatalf("mail from another space gave %v", err)
	}

	kept := alice.DM("eve", "kept")
	m.Run("revoke", "eve")
	mt.Eventually(t, "eve is cut off", func() bool {
		_, err := eve.C.Call(t.Context(), "mesh_roster", nil)
		return err != nil
	})
	if _, _, err := dial(t, eves, nats.UserCredentials(eves)); !errors.Is(err, nats.ErrAuthorization) {
		t.Fatalf("a revoked connection gave %v", err)
	}
	mt.Contains(t, mt.New(t).Run("inbox", "--creds", invite(m, "eve")), kept)

	m.Run("revoke", "bob")
	out, _ = mt.New(t).Command("status", "--creds", bobs, "--as", "bob-2").CombinedOutput()
	mt.Contains(t, string(out), "revoked")
	bob.Process.Stop()
	mt.Contains(t, mt.New(t).Run("status", "--json", "--creds", invite(m, "bob")), `"roles":[],"channels":["news"]`)
	out, _ = m.Command("invite", "bob", "-o", bobs).CombinedOutput()
	mt.Contains(t, string(out), "exists")
}

// refusalCheck returns a check that the broker answers what a connection has just sent with a complaint.
func refusalCheck(t *testing.T, complaints <-chan error) func(what string, err error) {
	return func(what string, err error) {
		t.Helper()
		mt.Must(t, err)
		select {
		case err := <-complaints:
			mt.Contains(t, err.Error(), "Permissions Violation")
		case <-time.After(mt.Patience):
			t.Fatalf("%s was not refused", what)
		}
	}
}

// tryForbidden tries, with eve's own credential, all that it must not allow.
func tryForbidden(t *testing.T, eves string) {
	nc, complaints, err := dial(t, eves, nats.UserCredentials(eves))
	mt.Must(t, err)
	refused := refusalCheck(t, complaints)
	forbidden := []string{
		wire.Mail("bob", "alice"), wire.Post("open", "alice"), wire.Ask("reviewer", "alice"), wire.Receipt("alice", "bob"), wire.Live(wire.Mail("bob", "alice")),
		wire.Post("news", "eve"), wire.Mention("bob", "news", "eve"), wire.Position("bob"), wire.DirectGet(wire.Positions) + "." + wire.Position("bob"),
		wire.DirectGet(wire.Positions), wire.Claim("reviewer", "1", "eve"), wire.Claim("other", "1", "bob"), wire.Answer("alice", "reviewer", "1", "eve"),
		wire.Entry(wire.AgentEntry, "bob"), wire.Entry(wire.RoleEntry, "x"), wire.Piece("bob", "x", "0"), "$SYS.REQ.CLAIMS.UPDATE", "$JS.API.STREAM.LIST",
		wire.DirectGet(wire.MailStream("bob")) + "." + wire.Mail("bob", "alice"),
	}
	for _, stream := range []string{wire.MailStream("bob"), wire.LogStream("bob"), wire.FileStream("bob"), wire.RoleStream("reviewer")} {
		forbidden = append(forbidden, wire.DirectGet(stream), wire.LeaderGet(stream), wire.Purge(stream), wire.Delete(stream))
	}
	for _, stream := range []string{wire.Posts, wire.Claims, wire.Directory, wire.Positions} {
		forbidden = append(forbidden, wire.Purge(stream), wire.Delete(stream))
	}
	for _, verb := range []string{"STREAM.CREATE", "STREAM.UPDATE", "STREAM.DELETE", "STREAM.SNAPSHOT", "CONSUMER.CREATE"} {
		forbidden = append(forbidden, "$JS.API."+verb+"."+wire.Posts, "$JS.API."+verb+"."+wire.MailStream("eve"))
	}
	for _, subject := range forbidden {
		refused("publishing to "+subject, nc.Publish(subject, []byte("{}")))
	}
	for _, subject := range []string{">", wire.Mailbox("bob"), wire.Live(wire.Mailbox("bob")), wire.Replies("bob") + ".>", wire.Ping("bob"), wire.Live(wire.Ask("reviewer", "*"))} {
		_, err := nc.SubscribeSync(subject)
		refused("subscribing to "+subject, err)
	}
	for _, subject := range []string{wire.Mail("eve", "eve"), wire.DirectGet(wire.MailStream("eve"))} {
		refused("a reply subject on "+subject, nc.PublishRequest(subject, wire.Mail("bob", "alice"), []byte(`{"seq":1,"no_hdr":true}`)))
	}

	rollup, err := nc.RequestMsg(&nats.Msg{Subject: wire.Entry(wire.AgentEntry, "eve"), Header: nats.Header{"Nats-Rollup": {"all"}}}, mt.Patience)
	mt.Must(t, err)
	mt.Contains(t, string(rollup.Data), "rollup not permitted")
	mt.Eventually(t, "the private post is found, sealed", func() bool {
		post, err := nc.Request(wire.DirectGet(wire.Posts), fmt.Appendf(nil, `{"last_by_subj":%q}`, wire.Post("private-ops", "alice")), mt.Patience)
		return err == nil && len(post.Data) > 0 && !bytes.Contains(post.Data, []byte("secret"))
	})
}

func TestHandedAccountHoldsASpace(t *testing.T) {
	t.Parallel()
	// Another mesh's broker stands in for a NATS that someone already runs, with an account made for us.
	theirs, ours, dir := shared(t), mt.New(t), t.TempDir()
	inv, err := admin.ReadInvitation(invite(theirs, "someone"))
	mt.Must(t, err)
	root, err := os.ReadFile(theirs.Home.Path("keys", "root.key"))
	mt.Must(t, err)
	raw, _ := hkdf.Key(sha256.New, root, nil, "space "+mt.Space, 32)
	account, _ := nkeys.FromRawSeed(nkeys.PrefixByteAccount, raw)
	seed, _ := account.Seed()
	decorated, _ := jwt.DecorateSeed(seed)
	mt.Must(t, errors.Join(os.WriteFile(dir+"/key", decorated, 0o600), os.WriteFile(dir+"/ca", []byte(inv.CA), 0o600)))
	ours.Run("cluster", "use", inv.Servers[0], "--account-key", dir+"/key", "--ca", dir+"/ca", "--replicas", "1")
	bobs := invite(ours, "bob")
	ours.Run("dm", "bob", "in their cluster")
	mt.Contains(t, mt.New(t).Run("inbox", "--creds", bobs), "in their cluster")
}

// older rewrites the version that the server announces.
type older struct{ net.Conn }

func (o older) Read(p []byte) (int, error) {
	n, err := o.Conn.Read(p)
	return copy(p, bytes.Replace(p[:n], []byte(`"version":"2.15.3"`), []byte(`"version":"2.15.2"`), 1)), err
}

func TestOlderServerIsRefused(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	m.Run("status", "--as", "alice")
	cred, err := m.Keys().Issue(mt.Space, "alice", nil)
	mt.Must(t, err)
	_, err = mesh.Connect(mesh.Options{Credential: cred, Route: mesh.Route{Dial: func() (net.Conn, error) {
		conn, err := m.Broker().Dial()
		return older{conn}, err
	}}})
	mt.Contains(t, fmt.Sprint(err), "2.15.2", "needs 2.15.3")
}

func TestRunningSidecarFollowsSharingOnAndOff(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	alice := m.Start("alice")
	for _, listen := range []string{fmt.Sprint("127.0.0.1:", mt.FreePort(t)), "off"} {
		m.Run("up", "--listen", listen)
		mt.Equal(t, []string{alice.DM("alice", "x")}, message.IDs(alice.Drain()))
	}
}
