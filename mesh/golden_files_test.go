package mesh_test

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// The files here come from one throwaway mesh of the first release, which kept its posts for a century.
// Its secret guards nothing else.

func golden(name string) string { return filepath.Join("testdata", "golden", name) }

func goldenHome(t *testing.T) *mt.Mesh {
	t.Parallel()
	m := mt.New(t)
	mt.Must(t, errors.Join(os.CopyFS(string(m.Home), os.DirFS(golden("home.1"))), os.Chmod(m.Home.Path("keys"), 0o700)))
	m.Run("restore", golden("backup.1.zip"))
	return m
}

// The private post and the artifact also fix how keys are derived and contents sealed.
func TestGoldenBackupOpensInGoldenHome(t *testing.T) {
	bob := goldenHome(t).Start("bob")
	items := bob.Drain()
	mt.Equal(t, mt.Texts(items), []string{"unread", "@bob a post", "sealed"})
	mt.Equal(t, message.IDs(items), []string{"068x9t2vwkisq", "3nzop6dupy1at", "0oxcncisf5k5b"})
	mt.Contains(t, bob.Call("artifact_retrieve", client.Args{"id": items[0].Attachments[0].ID}, nil), "the content")
}

func TestGoldenInvitationWorksUntilRevoked(t *testing.T) {
	m := goldenHome(t)
	inv, err := admin.ReadInvitation(golden("invitation.1.creds"))
	mt.Must(t, err)
	mt.Equal(t, inv.Servers, []string{"127.0.0.1:24222"})
	cred, err := inv.Credential("guest", []string{"work"})
	mt.Must(t, err)
	opts := mesh.Options{Credential: cred, Route: mesh.Route{Dial: m.Broker().Dial}}
	guest, err := mesh.Connect(opts)
	mt.Must(t, err)
	defer guest.Close()
	page, err := guest.Feeds.Fetch(t.Context(), feed.Posts("private-ops", "*"), 0, 10, 1000)
	if err != nil || len(page.Records) != 1 || page.Records[0].Text != "sealed" {
		t.Fatalf("got %+v, %v", page, err)
	}
	m.Run("revoke", "guest")
	mt.Eventually(t, "the guest is refused", func() bool {
		conn, err := mesh.Connect(opts)
		if err == nil {
			conn.Close()
		}
		return errors.Is(err, message.Denied)
	})
}

func TestGoldenNetworkOpens(t *testing.T) {
	dir := t.TempDir()
	text, err := os.ReadFile(golden("network.1.json"))
	mt.Must(t, errors.Join(err, os.CopyFS(dir, os.DirFS(golden("home.1/keys"))), os.WriteFile(filepath.Join(dir, "network.json"), text, 0o600)))
	keys, err := admin.ReadKeys(dir)
	mt.Must(t, err)
	mt.Equal(t, append(keys.Network.Servers, keys.Network.Listen), []string{"127.0.0.1:24222", "127.0.0.1:24222"})
}

// A released sidecar, and every invitation, knows streams by these names and subjects.
func TestNewSpaceHasTheGoldenStreams(t *testing.T) {
	t.Parallel()
	var streams map[string][]string
	text, err := os.ReadFile(golden("stream.1.json"))
	mt.Must(t, errors.Join(err, json.Unmarshal(text, &streams)))
	m := mt.New(t)
	m.Start("ann", "--role", "work").Call("artifact_put", client.Args{"text": "x"}, nil)
	js := m.Operator().Store.JetStream()
	for name, subjects := range streams {
		stream, err := js.Stream(t.Context(), name)
		mt.Must(t, err)
		for _, subject := range subjects {
			if have := stream.CachedInfo().Config.Subjects; !slices.Contains(have, subject) {
				t.Errorf("%s has the subjects %v, without %s", name, have, subject)
			}
		}
	}
}
