package mesh_test

import (
	"archive/zip"
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// backedUp returns a backup of a busy space, and a check that a mesh holds it whole.
func backedUp(t *testing.T, m *mt.Mesh, channel string) (path string, check func(*mt.Mesh)) {
	alice, bob := m.Start("alice", "--join", channel), m.Start("bob", "--join", channel, "--role", "reviewer")
	read := alice.DM("bob", "read")
	alice.Post(channel, "read too")
	bob.Drain()
	leased := alice.DM("bob", "shown, not confirmed")
	bob.Next()
	file := alice.Send("artifact_put", client.Args{"text": "attached"})
	unread := []string{leased, alice.DM("bob", "unread"), alice.Ask("reviewer", "open"), alice.Post(channel, "unread post")}
	path = filepath.Join(t.TempDir(), "backup.zip")
	mt.Contains(t, m.Run("backup", path), "2 agents and 6 messages")
	alice.Process.Stop()
	bob.Process.Stop()
	return path, func(m *mt.Mesh) {
		alice, bob := m.Start("alice"), m.Start("bob", "--role", "reviewer")
		items := bob.Drain()
		mt.Equal(t, message.IDs(items), unread)
		mt.Equal(t, []bool{items[0].Redelivered, items[1].Redelivered}, []bool{true, false})
		mt.Contains(t, bob.Call("mesh_history", nil, nil), read)
		mt.Contains(t, bob.Call("artifact_retrieve", client.Args{"id": file}, nil), "attached")
		mt.Equal(t, []string{bob.Reply(unread[2], "done"), bob.DM("alice", "new")}, message.IDs(alice.Drain()))
	}
}

func refusedRestore(m *mt.Mesh, path, says string) {
	m.T.Helper()
	out, err := m.Command("restore", path).CombinedOutput()
	mt.Contains(m.T, fmt.Sprint(err, string(out)), "exit status 1", says)
}

func TestRestoreBringsBackMailAndPositions(t *testing.T) {
	t.Parallel()
	m, other := mt.New(t), mt.New(t)
	path, check := backedUp(t, m, "news")
	refusedRestore(m, path, "already has messages")
	early := other.Start("bob")
	refusedRestore(other, path, "bob is running")
	early.Process.Stop()
	other.Run("status", "--as", "dan")
	refusedRestore(other, path, "has set up dan")
	other.Run("forget", "dan")

	whole, err := os.ReadFile(path)
	mt.Must(t, err)
	flipped := bytes.Clone(whole)
	flipped[80] ^= 1
	var newer bytes.Buffer
	archive := zip.NewWriter(&newer)
	manifest, _ := archive.Create("meshmail.json")
	_, _ = manifest.Write([]byte(`{"format": 2, "streams": {}}`))
	mt.Must(t, archive.Close())
	for says, content := range map[string][]byte{"crc mismatch": flipped, "not a whole backup": whole[:len(whole)/2], "newer meshmail": newer.Bytes()} {
		mt.Must(t, os.WriteFile(path+".bad", content, 0o600))
		refusedRestore(other, path+".bad", says)
	}

	other.Run("restore", path)
	check(other)
}

func TestBackupMovesASpaceToACluster(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	path, check := backedUp(t, m, "private-ops")
	refusedRestore(mt.New(t), path, "private channels")
	m.StartCluster().Run("restore", path)
	again := path + ".again"
	m.Run("backup", again)
	check(m)

	back := mt.New(t)
	mt.Must(t, os.MkdirAll(back.Home.Path("keys"), 0o700))
	mt.Must(t, os.Link(m.Home.Path("keys", "root.key"), back.Home.Path("keys", "root.key")))
	back.Run("restore", again)
	check(back)
}

// Streams are taken one after another, so writes land between them.
func TestBackupUnderTrafficSkipsNothing(t *testing.T) {
	t.Parallel()
	m, other := mt.New(t), mt.New(t)
	m.Start("carol", "--join", "news").Process.Stop()
	alice, bob := m.Start("alice"), m.Start("bob", "--join", "news", "--role", "r")
	round := func(alice, bob *mt.Agent) (unread []string) {
		unread = []string{alice.DM("carol", "x"), alice.Post("news", "x")}
		sent := []string{alice.DM("bob", "x"), alice.Ask("r", "x"), unread[1]}
		mt.Equal(t, message.IDs(bob.Drain()), sent)
		mt.Equal(t, []string{bob.Reply(sent[1], "done")}, message.IDs(alice.Drain()))
		return unread
	}
	before := round(alice, bob)
	path, done := filepath.Join(t.TempDir(), "backup.zip"), make(chan error, 1)
	go func() { done <- m.Command("backup", path).Run() }()
	for len(done) == 0 {
		round(alice, bob)
	}
	mt.Must(t, <-done)

	other.Run("restore", path)
	other.Run("cancel", "--role", "r", "--as", "alice") // bob may still hold one, which would keep him from the next
	alice, bob = other.Start("alice"), other.Start("bob", "--role", "r")
	for items := bob.Drain(); len(items) > 0; items = bob.Drain() { // what is repeated
		for _, it := range items {
			if it.Kind == message.Anycast {
				_, _ = bob.C.Reply(t.Context(), it.ID, "again") // the backup may hold its answer
			}
		}
	}
	alice.Drain()
	after := round(alice, bob)
	mt.Contains(t, fmt.Sprint(message.IDs(other.Start("carol").Drain())), append(before, after...)...)
}

func TestAStreamThatIsNotOursIsLeftAlone(t *testing.T) {
	t.Parallel()
	path, _ := backedUp(t, mt.New(t), "news")
	m := mt.New(t)
	op := m.Operator()
	var theirs jetstream.Stream
	mt.Must(t, op.Store.Administer(t.Context(), func(ctx context.Context) (err error) {
		theirs, err = op.Store.JetStream().CreateStream(ctx, jetstream.StreamConfig{Name: "CLAIMS", Subjects: []string{"insurance.>"}})
		return err
	}))
	refusedRestore(m, path, "a stream CLAIMS that is not meshmail's")
	out, _ := m.Command("status").CombinedOutput()
	mt.Contains(t, string(out), "a stream CLAIMS that is not meshmail's")
	now, err := theirs.Info(t.Context())
	mt.Must(t, err)
	mt.Equal(t, now.Config.Subjects, []string{"insurance.>"})
}
