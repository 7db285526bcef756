package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestWatchFollowsFiltersAndClearsNothing(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	alice, bob := m.Start("alice", "--join", "news"), m.Start("bob", "--role", "r")
	alice.DM("bob", "too early")
	earlier := alice.DM("bob", "a\x1b[2J\nb")
	all, asks, posts := m.Background("watch", "--last", "1", "--color", "always"), m.Background("watch", "--role", "R", "--json"), m.Background("watch", "--channel", "#news", "--query", "GREEN")
	mt.Contains(t, all(), "\x1b[1;34m["+earlier+"] dm from alice to bob")
	mt.Equal(t, []string{all(), all()}, []string{"  a⟨U+001B⟩[2J", "  b"})
	mt.Contains(t, all()+asks()+posts(), strings.Repeat("Watching space test. Ctrl-C ends it.", 3))

	ids := []string{alice.Post("news", "red"), alice.Post("news", "green"), alice.Ask("r", "green"), bob.DM("alice", "green")}
	seen := ""
	for range 2 * len(ids) {
		seen += all()
	}
	mt.Contains(t, seen, ids...)
	mt.Contains(t, posts(), ids[1])
	var it message.Item
	mt.Must(t, json.Unmarshal([]byte(asks()), &it))
	mt.Equal(t, []any{it.ID, it.Text, len(bob.Drain())}, []any{ids[2], "green", 3})
}

func TestForget(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	alice, bob := m.Start("alice", "--role", "r"), m.Start("bob")
	refusal := func() string { out, _ := m.Command("forget", "bob").CombinedOutput(); return string(out) }
	old := alice.DM("bob", "unread")
	bob.Ask("r", "open")
	sent := bob.Send("mesh_dm", client.Args{"to": "alice", "text": "x", "attachments": []string{bob.Send("artifact_put", client.Args{"text": "x"})}})
	mt.Contains(t, refusal(), "bob is running")
	bob.Process.Stop()
	mt.Contains(t, refusal(), "1 unread message, and 1 artifact", "--yes")
	m.Run("forget", "bob", "--yes")
	mt.Contains(t, refusal(), `has no agent "bob"`)
	mt.Equal(t, message.IDs(alice.Drain()), []string{sent})
	alice.Refused("mesh_dm", client.Args{"to": "bob", "text": "x"}, message.NotFound)
	mt.Eventually(t, "the receipt says that it was lost", func() bool { return strings.Contains(alice.Call("mesh_receipts", nil, nil), "dm to bob: failed") })

	bob = m.Start("bob")
	fresh := alice.DM("bob", "to the new bob")
	mt.Equal(t, append(message.IDs(bob.Drain()), fmt.Sprint(fresh == old)), []string{fresh, "false"})
	bob.Process.Stop()
	m.Run("forget", "bob")
}

func TestLogsHoldNoTextOrSecret(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	m.More = []string{"MESHMAIL_LOG_FORMAT=json", "MESHMAIL_LOG_LEVEL=debug"}
	next := m.Background("sidecar", "--as", "bob")
	log := next()
	next() // the socket
	artifact := strings.TrimSpace(m.Run("artifact", "put", os.DevNull))
	m.Run("dm", "bob", "confidential", "--as", "bob", "--attach", artifact)
	m.Run("inbox", "--as", "bob", "--ack")
	for _, want := range []string{"stored", "shown", "confirmed"} {
		var record struct{ Msg, Agent string }
		line := next()
		mt.Must(t, json.Unmarshal([]byte(line), &record))
		mt.Equal(t, []string{record.Msg, record.Agent}, []string{want, "bob"})
		log += line
	}
	cred, err := m.Keys().Issue(mt.Space, "bob", nil)
	mt.Must(t, err)
	var quoted strings.Builder
	logger, _ := newLog(&quoted, "text", "info")
	logger.Warn("an error", "err", fmt.Errorf("quotes %s, %s and %s", artifact, cred.Seed, cred.JWT))
	mt.Contains(t, quoted.String(), "quotes [secret], [secret] and [secret]")
	if strings.Contains(log, "confidential") || strings.Contains(log, "[secret]") {
		t.Fatal(log)
	}
}

func TestMonitoringIsAnOption(t *testing.T) {
	t.Parallel()
	m, port := mt.New(t), fmt.Sprint(mt.FreePort(t))
	get := func() string {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://127.0.0.1:"+port+"/varz", nil)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return "refused"
		}
		defer func() { _ = response.Body.Close() }()
		body, _ := io.ReadAll(response.Body)
		return string(body)
	}
	m.Run("status")
	m.Run("up", "--monitor", port)
	m.Run("down")
	m.Run("status")
	mt.Contains(t, get(), `"http_host": "127.0.0.1"`)
	m.Run("up", "--monitor", "0")
	mt.Contains(t, get(), "refused")
}
