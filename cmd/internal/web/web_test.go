package web_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/mesh/observe"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

type site struct {
	t           *testing.T
	base, token string
}

func serve(t *testing.T, m *mt.Mesh, flags ...string) site {
	base, token, _ := strings.Cut(m.Background(append([]string{"web"}, flags...)...)(), "#")
	return site{t, base, token}
}

func (s site) open(name, body string, change func(*http.Request)) *http.Response {
	r, err := http.NewRequestWithContext(s.t.Context(), http.MethodPost, s.base+"api/"+name, strings.NewReader(body))
	mt.Must(s.t, err)
	r.Header.Set("Authorization", "Bearer "+s.token)
	change(r)
	response, err := http.DefaultClient.Do(r)
	mt.Must(s.t, err)
	return response
}

// call returns the status and the body.
func (s site) call(name, body string, args ...any) string {
	response := s.open(name, fmt.Sprintf(body, args...), func(*http.Request) {})
	defer func() { _ = response.Body.Close() }()
	text, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(text))
}

func (s site) state() (state observe.Snapshot) {
	mt.Must(s.t, json.Unmarshal([]byte(s.call("state", "{}")[4:]), &state))
	return state
}

func TestOnlyItsOwnPageIsAnswered(t *testing.T) {
	t.Parallel()
	s := serve(t, mt.New(t))
	for want, changes := range map[int][]func(*http.Request){
		http.StatusOK:           {func(r *http.Request) { r.Header.Set("Origin", "http://"+r.Host) }},
		http.StatusUnauthorized: {func(r *http.Request) { r.Header.Del("Authorization") }, func(r *http.Request) { r.Header.Set("Authorization", "Bearer x") }},
		http.StatusForbidden: {
			func(r *http.Request) { r.Host = "example.com:" + r.URL.Port() },
			func(r *http.Request) { r.Header.Set("Origin", "http://127.0.0.1:1") },
			func(r *http.Request) { r.Header.Set("Origin", "null") },
		},
	} {
		for _, change := range changes {
			response := s.open("state", "{}", change)
			mt.Equal(t, []any{response.StatusCode, response.Body.Close()}, []any{want, nil})
		}
	}
	mt.Contains(t, s.call("messages", `{"with": "a.>"}`), "400", "not a valid agent name")
	mt.Contains(t, s.call("send", `{"tool": "mesh_inbox", "arguments": {}}`), "400", "one of mesh_dm")
}

func TestLookingClearsNothingAndSteppingInWorks(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	alice, bob := m.Start("alice"), m.Start("bob", "--role", "r")
	m.Run("status", "--as", "away")
	s := serve(t, m)
	dead := alice.Ask("r", "dies")
	bob.Bury()
	alice.Drain()
	mail, open := alice.DM("away", "a\u202eb"+strings.Repeat("é", 2000)), alice.Ask("r", "waits")

	mt.Contains(t, s.call("messages", "{}"), mail, `"to":"away"`, `"cut":true`, "a⟨U+202E⟩b", open)
	mt.Contains(t, s.call("whole", `{"from": "alice", "id": %q}`, mail), strings.Repeat("é", 2000))
	mt.Contains(t, s.call("messages", `{"with": "alice", "thread": %q}`, dead), "dies", "kept as a dead letter")
	mt.Contains(t, s.call("receipts", `{"messages": [{"from": "alice", "id": %q}]}`, mail), `"state":"stored"`)
	state := s.state()
	away, queue := state.Agents[1], state.Queues[0]
	mt.Equal(t, []any{away.Unread, away.Oldest.IsZero(), queue.Dead[0].ID, queue.Open[0].ID, state.Talk[0]}, []any{1, false, dead, open, observe.Talk{From: "alice", To: "away", Count: 1}})
	if out := m.Run("inbox", "--as", "away"); !strings.Contains(out, mail) || strings.Contains(out, "redelivered") {
		t.Fatalf("after looking:\n%.200s", out)
	}

	mt.Contains(t, s.call("discard", `{"role": "r", "id": %q}`, open), "200")
	mt.Contains(t, alice.Next().Text, open, "discarded")
	mt.Contains(t, s.call("retry", `{"role": "r", "id": %q}`, dead), "200")
	mt.Contains(t, s.call("retry", `{"role": "r", "id": %q}`, dead), "404")
	again := bob.Next()
	bob.Reply(again.ID, "at last")
	mt.Equal(t, []string{again.From, again.Text, alice.Next().Text}, []string{"alice", "dies", "at last"})
	dead = alice.Ask("r", "dies too")
	bob.Bury()
	mt.Contains(t, s.call("discard", `{"role": "r", "id": %q}`, dead), "200")
	queue = s.state().Queues[0]
	mt.Equal(t, []int{len(queue.Open), len(queue.Dead)}, []int{0, 0})
}

func TestAnInvitationSeesOnlyItsOwn(t *testing.T) {
	t.Parallel()
	m, creds := mt.New(t), filepath.Join(t.TempDir(), "creds")
	m.Run("up", "--listen", fmt.Sprint("127.0.0.1:", mt.FreePort(t)))
	m.Run("invite", "eve", "-o", creds)
	alice := m.Start("alice", "--join", "private-ops", "--join", "news", "--role", "r")
	s := serve(t, mt.New(t), "--creds", creds)
	live := s.open("live", "", func(*http.Request) {})
	defer func() { _ = live.Body.Close() }()
	events := bufio.NewScanner(live.Body)
	events.Scan()
	hidden := []string{alice.DM("alice", "secret"), alice.Post("private-ops", "secret"), alice.Ask("r", "secret")}
	seen := []string{alice.DM("eve", "hers"), alice.Post("news", "all's")}
	for _, id := range seen {
		events.Scan()
		mt.Contains(t, events.Text(), id)
	}
	var feed struct{ Messages []message.Item }
	mt.Must(t, json.Unmarshal([]byte(s.call("messages", `{"with": "alice"}`)[4:]), &feed))
	mt.Equal(t, message.IDs(feed.Messages), seen)
	for _, id := range hidden {
		mt.Contains(t, s.call("whole", `{"from": "alice", "id": %q}`, id), "404")
	}
	mt.Contains(t, s.call("discard", `{"role": "r", "id": %q}`, hidden[2]), "404")
	mt.Contains(t, s.call("state", "{}"), "200", `"all":false`)
}
