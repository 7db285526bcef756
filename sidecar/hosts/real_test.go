//go:build hosts

package hosts_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/hosts/hosttest"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

func TestMain(m *testing.M) { os.Exit(hosttest.Main(m)) }

var question = regexp.MustCompile(`\[(\w+)\] dm from [\w-]+.*\n  Question: (\w+)`)

// correspondent is a model that reads when told to, and answers questions.
func correspondent() func(hosttest.Request) hosttest.Step {
	return func(r hosttest.Request) hosttest.Step {
		switch q := question.FindStringSubmatch(r.News); {
		case q != nil:
			return hosttest.Step{Tool: "mesh_reply", Args: map[string]any{"id": q[1], "text": "Answer: " + q[2]}}
		case strings.Contains(r.News, "Ask codex"):
			return hosttest.Step{Tool: "mesh_dm", Args: map[string]any{"to": "codex", "text": "Question: colour"}}
		case regexp.MustCompile(`Check mail|waiting. Call mesh_inbox|Read again for the rest|(?m)^\+\d+ unread`).MatchString(r.News):
			if advice := regexp.MustCompile(`give waitSeconds (\d\.\d+)`).FindStringSubmatch(r.News); advice != nil {
				return hosttest.Step{Tool: "mesh_inbox", Args: map[string]any{"waitSeconds": json.Number(advice[1])}}
			}
			return hosttest.Step{Tool: "mesh_inbox"}
		}
		return hosttest.Step{Text: "Done."}
	}
}

func eachHost(t *testing.T, names []string, test func(*testing.T, *mt.Mesh, *mt.Agent, *hosttest.Host)) {
	t.Parallel()
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			hosttest.Parallel(t)
			m := mt.New(t)
			h := hosttest.New(t, name, correspondent())
			alice := m.Start("alice")
			m.Run("status", "--as", name)
			h.Connect(m)
			test(t, m, alice, h)
		})
	}
}

func awaitStatus(alice *mt.Agent, row string) {
	alice.T.Helper()
	hosttest.Eventually(alice.T, "the roster says "+row, func() bool { return strings.Contains(alice.Call("mesh_roster", nil, nil), row) })
}

// next is alice.Next with a host's patience.
func next(alice *mt.Agent) message.Item {
	alice.T.Helper()
	var shown []message.Item
	hosttest.Eventually(alice.T, "a message comes", func() bool {
		shown = alice.Read(protocol.Read{Limit: 1, WaitMs: 1000}).Shown
		return len(shown) > 0
	})
	return shown[0]
}

func TestRealHostAnswersMail(t *testing.T) {
	eachHost(t, hosttest.Names, func(t *testing.T, m *mt.Mesh, alice *mt.Agent, h *hosttest.Host) {
		if again := h.Connect(m); strings.Contains(again, "Changed") {
			t.Errorf("a second connect changed a file:\n%s", again)
		}
		if h.Name != "codex" { // whose hooks are not trusted yet
			mt.Contains(t, h.Run(mt.Binary(t), "doctor", "--home", string(m.Home)), "ok      "+h.Name+": its tools are registered")
		}
		id := alice.DM(h.Name, "Question: size")
		h.Env = append(h.Env, "MESHMAIL_AGENT="+h.Name)
		h.Prompt("Hello.") // only a hook tells it of the mail
		if replies := alice.Drain(); len(replies) != 1 || replies[0].Text != "Answer: size" || replies[0].ReplyTo != id {
			t.Fatalf("got %+v", replies)
		}
		mt.Contains(t, h.Requests()[0].News, "You are "+h.Name, "1 message")
		mt.Contains(t, m.Run("inbox", "--as", h.Name), "No unread")

		h.Run(mt.Binary(t), "disconnect", h.Name)
		h.Prompt("Hello again.")
		if requests := h.Requests(); bytes.Contains(requests[len(requests)-1].Body, []byte("mesh_inbox")) {
			t.Error("the tools outlived disconnect")
		}
		if file := map[string]string{"codex": ".codex/config.toml", "gemini": ".gemini/settings.json"}[h.Name]; file != "" {
			text, _ := os.ReadFile(filepath.Join(h.Home, file))
			mt.Contains(t, string(text), "the user's comment")
		}
	})
}

func TestRealHostGetsABacklogUncut(t *testing.T) {
	eachHost(t, hosttest.Names, func(t *testing.T, _ *mt.Mesh, alice *mt.Agent, h *hosttest.Host) {
		h.Env = append(h.Env, "MESHMAIL_AGENT="+h.Name)
		for kind, unit := range map[string]string{"ascii": "plain words ", "cjk": "漢字かな", "quotes": `"\"\\"`, "lines": "abcd\n"} {
			var sent, seen strings.Builder
			for i, size := 0, 0; size < 451_000; i++ {
				text := fmt.Sprintf("%d:%s.", i, strings.Repeat(unit, []int{2300, 2300, 70_000}[i%29/14]/len(unit)))
				alice.DM(h.Name, text)
				sent.WriteString(strings.ReplaceAll(text, "\n", ""))
				size += len(text)
			}
			before := len(h.Requests())
			h.Prompt("Check mail.")
			for _, r := range h.Requests()[before:] {
				for _, body := range regexp.MustCompile(`(?m)^\[[\w.-]+\] dm from alice.*((?:\n  .*)+)`).FindAllStringSubmatch(r.News, -1) {
					seen.WriteString(strings.ReplaceAll(body[1], "\n  ", ""))
				}
			}
			if seen.String() != sent.String() {
				t.Fatalf("%s: the model saw %d of %d bytes, in %d requests", kind, seen.Len(), sent.Len(), len(h.Requests())-before)
			}
		}
	})
}

// open returns a host's window once it holds the host's name.
func open(alice *mt.Agent, h *hosttest.Host) *hosttest.Window {
	w := h.Open()
	hosttest.Eventually(h.T, h.Name+" is online", func() bool {
		roster := alice.Call("mesh_roster", nil, nil)
		return strings.Contains(roster, "\n"+h.Name+": ") && !strings.Contains(roster, "\n"+h.Name+": offline")
	})
	return w
}

func TestRealHostWakes(t *testing.T) {
	eachHost(t, []string{"claude", "codex", "opencode"}, func(t *testing.T, _ *mt.Mesh, alice *mt.Agent, h *hosttest.Host) {
		w := open(alice, h)
		for _, word := range []string{"one", "two", "three"} {
			hosttest.Eventually(t, "a waker listens", func() bool {
				var roster struct{ Agents []struct{ Wakes bool } }
				alice.Call("mesh_roster", nil, &roster)
				return roster.Agents[1].Wakes
			})
			before, start := len(h.Requests()), time.Now()
			alice.DM(h.Name, "Question: "+word)
			hosttest.Eventually(t, "a turn starts", func() bool { return len(h.Requests()) > before })
			t.Logf("its model was asked %s after the send began", time.Since(start).Round(time.Millisecond))
			mt.Equal(t, []string{next(alice).Text}, []string{"Answer: " + word})
			awaitStatus(alice, h.Name+": idle")
		}
		hosttest.Eventually(t, "the turn is on screen", func() bool { return strings.Contains(w.Screen(), "Done.") })
	})
}

func TestRealClaudeAsksCodex(t *testing.T) {
	hosttest.Parallel(t)
	m := mt.New(t)
	alice := m.Start("alice")
	claude, codex := hosttest.New(t, "claude", correspondent()), hosttest.New(t, "codex", correspondent())
	claude.Connect(m)
	codex.Connect(m)
	open(alice, codex)
	open(alice, claude).Type("Ask codex.")
	hosttest.Eventually(t, "the answer reaches Claude's model", func() bool { return claude.Saw("Answer: colour") })
}

func TestRealHostIsRemindedAfterAFailedTurn(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"claude", "opencode"} {
		t.Run(name, func(t *testing.T) {
			hosttest.Parallel(t)
			m, usual := mt.New(t), correspondent()
			h := hosttest.New(t, name, func(r hosttest.Request) hosttest.Step {
				if strings.Contains(r.News, "Poison") && !strings.Contains(r.News, "ended early") {
					return hosttest.Step{Status: 400}
				}
				return usual(r)
			})
			alice := m.Start("alice")
			h.Connect(m)
			open(alice, h)
			id := alice.DM(name, "Poison")
			hosttest.Eventually(t, "the reminder comes", func() bool { return h.Saw("by its id: " + id) })
		})
	}
}

func TestRealInspectorPasses(t *testing.T) {
	t.Run("strict", inspect)
}

func inspect(t *testing.T) {
	m, h := mt.New(t), hosttest.New(t, "claude", nil)
	h.Write("servers.json", fmt.Sprintf(`{"mcpServers": {"meshmail": {"command": %q, "args": ["mcp", "--home", %q]}}}`, mt.Binary(t), m.Home))
	out := h.Run(hosttest.Bin("mcp-inspector"), "--cli", "--config", filepath.Join(h.Home, "servers.json"), "--server", "meshmail", "--method", "tools/list", "--strict")
	if mt.Contains(t, out, "mesh_receipts"); regexp.MustCompile(`(?i)\d+ (warning|error)`).MatchString(out) {
		t.Fatal(out)
	}
}

func TestRealOpenCodeKeepsOldOutputOutOfThePrompt(t *testing.T) {
	output := func(n int) string {
		return fmt.Sprintf("file %d\n", n) + strings.Repeat("0123456789 abcdefghij\n", 400) + "the end\n"
	}
	run := func(flags ...string) (lastRequest int, retrieved string) {
		m, calls := mt.New(t), 0
		h := hosttest.New(t, "opencode", func(r hosttest.Request) hosttest.Step {
			if calls++; calls <= 60 {
				return hosttest.Step{Own: "bash", Args: map[string]any{"command": fmt.Sprint("cat ", calls), "description": "Reads a file"}}
			}
			if calls > 61 {
				retrieved = r.News
			} else if lastRequest = len(r.Body); strings.Contains(r.All, "id art_") {
				return hosttest.Step{Tool: "artifact_retrieve", Args: map[string]any{"id": regexp.MustCompile(`art_[\w-]+`).FindString(r.All), "maxLines": 2000}}
			}
			return hosttest.Step{Text: "Done."}
		})
		for n := 1; n <= 60; n++ {
			mt.Must(t, os.WriteFile(filepath.Join(h.Dir, fmt.Sprint(n)), []byte(output(n)), 0o600))
		}
		h.Connect(m, flags...)
		h.Prompt("Read the files.")
		return lastRequest, retrieved
	}
	t.Run("opencode", func(t *testing.T) {
		without, _ := run()
		with, retrieved := run("--trim-context")
		if t.Logf("the last request had %d bytes, and %d without the option", with, without); with*10 > without*4 {
			t.Error("that is less than 60% fewer")
		}
		mt.Contains(t, retrieved, framing.Body(strings.TrimSuffix(output(1), "\n")))
	})
}
