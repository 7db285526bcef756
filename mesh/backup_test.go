package mesh_test

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	mt "github.com/meshmail/meshmail/mesh/meshtest"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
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
	for says, content := range map[string][]byte{"checksum": flipped, "not a whole backup": whole[:len(whole)/2], "newer meshmail": newer.Bytes()} {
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
