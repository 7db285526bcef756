package mesh_test

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats-server/v2/server/archive"

	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestBackupFailsRatherThanLeaveAStreamOut(t *testing.T) {
	t.Parallel()
	op := mt.New(t).Operator()
	for _, stream := range []string{
		wire.MailStream("bob"), wire.LogStream("bob"), wire.FileStream("bob"), wire.RoleStream("r"),
		wire.Posts, wire.Claims, wire.Positions, wire.Directory,
	} {
		mt.Must(t, op.Provision(t.Context(), "bob", []string{"r"}, admin.Limits{}))
		mt.Must(t, op.ProvisionFiles(t.Context(), "bob"))
		mt.Must(t, op.Store.JetStream().DeleteStream(t.Context(), stream))
		_, err := op.Backup(t.Context(), io.Discard)
		mt.Contains(t, fmt.Sprint(err), "does not have stream "+stream)
	}
}

func TestRestoredRequestThatTheLogLacksCanEnd(t *testing.T) {
	t.Parallel()
	m, other, path := mt.New(t), mt.New(t), filepath.Join(t.TempDir(), "backup.zip")
	m.Run("status", "--as", "bob", "--role", "r", "--role", "brief")
	m.Run("status", "--as", "alice")
	op := m.Operator()
	ask := func(d mail.Draft) string {
		sent, err := op.As("alice").Send(t.Context(), d)
		mt.Must(t, err)
		return sent.ID
	}
	open := ask(mail.Draft{Kind: message.Anycast, To: "r", Text: "x"})
	overdue := ask(mail.Draft{Kind: message.Anycast, To: "brief", Text: "x", Expires: 1})
	// An empty log is what a backup holds if it took the log just before these were sent.
	log, err := op.Store.JetStream().Stream(t.Context(), wire.LogStream("alice"))
	mt.Must(t, err)
	mt.Must(t, log.Purge(t.Context()))
	m.Run("backup", path)

	other.Run("restore", path)
	alice := other.Start("alice")
	if it := alice.Next(); it.ReplyTo != overdue || it.Outcome != message.Expired {
		t.Fatalf("got %+v", it)
	}
	mt.Contains(t, alice.Call("mesh_receipts", client.Args{"ids": []string{open}}, nil), "stored")
	other.Run("cancel", "--role", "r", "--as", "alice")
	mt.Contains(t, alice.Call("mesh_receipts", client.Args{"ids": []string{open}}, nil), "cancelled")
}

// snapshotOf returns a snapshot with a state and messages of the given sizes, and without its end.
func snapshotOf(t *testing.T, state string, sizes ...int) []byte {
	var out bytes.Buffer
	packed := s2.NewWriter(&out)
	entries := archive.NewWriter(packed)
	add := func(name string, seq int, data []byte) {
		mt.Must(t, entries.WriteHeader(&archive.Header{Name: name, Sequence: uint64(seq), PayloadSize: int64(len(data))}))
		_, err := entries.Write(data)
		mt.Must(t, err)
	}
	add("state.json", 0, []byte(state))
	for i, size := range sizes {
		add(wire.Post("news", "ann"), i+1, make([]byte, size))
	}
	mt.Must(t, packed.Close())
	return out.Bytes()
}

func TestBadBackupIsRefusedInLittleMemory(t *testing.T) {
	const posts, state = `{"config":{"name":"POSTS"}}`, `{"messages":2,"bytes":1000,"first_seq":1,"last_seq":2}`
	list := func(streams string) string { return `{"format":1,"streams":[` + streams + `]}` }
	for says, c := range map[string]struct {
		manifest string
		snapshot []byte
		entries  int
	}{
		"manifest is over the limit of 32 MiB": {manifest: strings.Repeat(" ", 33<<20)},
		"entries is over the limit of 4 MiB":   {manifest: list(posts), entries: 100_000},
		`"" is not one of meshmail's streams`:  {manifest: list(strings.Repeat("{},", 1<<20) + "{}")},
		`"ORDERS" is not one of meshmail's`:    {manifest: list(`{"config":{"name":"ORDERS"}}`)},
		`"MAIL_a.b" is not one of meshmail's`:  {manifest: list(`{"config":{"name":"MAIL_a.b"}}`)},
		"stream POSTS twice":                   {manifest: list(posts + "," + posts)},
		"manifest is over the limit of 16 KiB": {manifest: list(`{"config":{"sources":[` + strings.Repeat("{},", 1<<20) + `{}]}}`)},
		"lacks stream":                         {manifest: list("")},
		"state is over the limit of 16 KiB":    {manifest: list(posts), snapshot: snapshotOf(t, strings.Repeat(" ", 1<<20))},
		"message is over the limit of 8 MiB":   {manifest: list(posts), snapshot: snapshotOf(t, state, 9<<20)},
		"more than the 1000 bytes":             {manifest: list(posts), snapshot: snapshotOf(t, state, 600, 600)},
		"snapshot is cut short":                {manifest: list(posts), snapshot: snapshotOf(t, state, 1)},
	} {
		var out bytes.Buffer
		file := zip.NewWriter(&out)
		for name, content := range map[string][]byte{"meshmail.json": []byte(c.manifest), wire.Posts: c.snapshot} {
			entry, err := file.Create(name)
			mt.Must(t, err)
			_, err = entry.Write(content)
			mt.Must(t, err)
		}
		for i := range c.entries {
			_, err := file.CreateHeader(&zip.FileHeader{Name: fmt.Sprint(i)})
			mt.Must(t, err)
		}
		path := filepath.Join(t.TempDir(), "backup.zip")
		mt.Must(t, file.Close())
		mt.Must(t, os.WriteFile(path, out.Bytes(), 0o600))

		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := admin.OpenBackup(path, true)
		runtime.ReadMemStats(&after)
		mt.Contains(t, fmt.Sprint(err), says)
		if mib := (after.TotalAlloc - before.TotalAlloc) >> 20; mib > 64 {
			t.Errorf("refusing with %q took %d MiB", says, mib)
		}
	}
}

func TestRestoreWarnsOfNoPostsThatWereNeverLost(t *testing.T) {
	t.Parallel()
	m, file := mt.New(t), filepath.Join(t.TempDir(), "backup")
	m.Run("join", "kept", "--as", "bob")
	for space, before := range [][][]string{{}, {{"join", "old"}, {"send", "old", "x"}, {"channels", "remove", "old"}}, {{"send", "kept", "y"}}} {
		for _, args := range before {
			m.Run(args...)
		}
		m.Run("backup", file)
		m.Run("restore", file, "--space", fmt.Sprint("s", space))
		if out := m.Run("inbox", "--as", "bob", "--space", fmt.Sprint("s", space)); strings.Contains(out, "Note") {
			t.Errorf("after %v, bob reads: %s", before, out)
		}
	}
}
