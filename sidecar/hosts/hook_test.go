package hosts_test

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// In these tests the test process is the host: it starts both the server and the hooks.
func hookCommand(m *mt.Mesh, host, input string, flags ...string) *exec.Cmd {
	cmd := m.Command(append([]string{"hook", host}, flags...)...)
	cmd.Stdin = strings.NewReader(input)
	return cmd
}

func report(m *mt.Mesh, host, event, conversation, more string) string {
	m.T.Helper()
	out, err := hookCommand(m, host, fmt.Sprintf(`{"hook_event_name":%q,"session_id":%q%s}`, event, conversation, more)).CombinedOutput()
	mt.Must(m.T, err)
	return string(out)
}

func claudeWindow(t *testing.T) (m *mt.Mesh, alice *mt.Agent, host *mt.MCP) {
	t.Parallel()
	m = mt.New(t)
	return m, m.Start("alice"), m.StartMCP("claude-code")
}

func TestGoingIdleChecksAgain(t *testing.T) {
	m, alice, host := claudeWindow(t)
	mt.Contains(t, report(m, "claude", "UserPromptSubmit", "c", ""), "You are claude")
	mt.Contains(t, alice.Call("mesh_roster", nil, nil), "claude: working")
	report(m, "claude", "PermissionRequest", "c", "")
	mt.Contains(t, alice.Call("mesh_roster", nil, nil), "claude: waiting")
	alice.DM("claude", "secret")
	mt.Equal(t, []string{report(m, "claude", "Stop", "c", "")}, []string{`{"decision":"block","reason":"meshmail: 1 message waiting. Call mesh_inbox to read."}`})

	// A model that ignores that is let go, and its mail stays.
	mt.Equal(t, []string{report(m, "claude", "Stop", "c", "")}, []string{""})
	mt.Contains(t, alice.Call("mesh_roster", nil, nil), "claude: idle; 1 unread")
	mt.Contains(t, host.Call("mesh_inbox", nil), "secret")
	report(m, "claude", "PostToolUse", "c", `,"tool_name":"mcp__meshmail__mesh_inbox"`)
	host.Close()
	mt.Contains(t, m.Run("inbox", "--as", "claude"), "No unread")
}

func TestRosterShowsThatNothingWillWake(t *testing.T) {
	m, alice, host := claudeWindow(t)
	wakes := func(want bool) func() bool {
		return func() bool {
			var roster struct{ Agents []struct{ Wakes bool } }
			alice.Call("mesh_roster", nil, &roster)
			return roster.Agents[1].Wakes == want
		}
	}
	first, second := hookCommand(m, "claude", "{}", "--wait"), hookCommand(m, "claude", "{}", "--wait")
	mt.Must(t, first.Start())
	mt.Eventually(t, "the waker listens", wakes(true))
	mt.Must(t, second.Start())
	mt.Must(t, first.Wait()) // the later one takes over
	mt.Must(t, second.Process.Kill())
	_ = second.Wait()
	mt.Eventually(t, "the waker is missed", wakes(false))

	alice.DM("claude", "x")
	for _, text := range []string{host.Call("mesh_status", nil), alice.Call("mesh_roster", nil, nil)} {
		mt.Contains(t, text, "1 unread, the oldest for ", "nothing will wake it")
	}
	third := hookCommand(m, "claude", "{}", "--wait")
	out, _ := third.CombinedOutput()
	if mt.Contains(t, string(out), "1 message waiting"); third.ProcessState.ExitCode() != 2 {
		t.Fatalf("the waker ended with %s", third.ProcessState)
	}
}

func TestLoopGuardSlowsTwoAgents(t *testing.T) {
	for _, how := range []string{"mail", "channel"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			m := mt.New(t)
			agents := []*mt.Agent{m.Start("alice", "--join", "room"), m.Start("bob", "--join", "room")}
			var wakes [2]<-chan protocol.Wake
			for i, a := range agents {
				var err error
				wakes[i], err = a.C.Subscribe(t.Context())
				mt.Must(t, err)
			}
			if how == "mail" {
				agents[1].DM("alice", "hello")
			} else {
				agents[1].Post("room", "hello @alice")
			}
			for turn := range 40 {
				if told := strings.Contains((<-wakes[turn%2]).Text, "Loop guard"); told != (turn >= 38) {
					t.Fatalf("at turn %d, told of the guard: %t", turn, told)
				}
				agents[turn%2].Reply(agents[turn%2].Drain()[0].ID, "thanks")
			}
			select {
			case w := <-wakes[0]:
				t.Fatalf("woken again: %+v", w)
			case <-time.After(1500 * time.Millisecond):
			}
			mt.Contains(t, agents[1].Call("mesh_roster", nil, nil), "1 unread", "loop guard")
			mt.Must(t, agents[0].C.Do(t.Context(), protocol.HostEvent, protocol.Event{Event: protocol.UsedTool}, nil))
			if w := <-wakes[0]; w.Mail+w.Mentions != 1 || strings.Contains(w.Text, "Loop guard") {
				t.Fatalf("after other work: %+v", w)
			}
		})
	}
}

func TestResumedConversationGetsItsNameBack(t *testing.T) {
	m, alice, first := claudeWindow(t)
	second := m.StartMCP("claude-code")
	mt.Contains(t, report(m, "claude", "SessionStart", "old", ""), "You are claude-2")
	second.Close()
	first.Close()
	id := alice.DM("claude-2", "x")
	resumed := m.StartMCP("claude-code")
	mt.Contains(t, report(m, "claude", "SessionStart", "old", ""), "You are claude-2", "under that name: 1 message")
	mt.Contains(t, resumed.Call("mesh_inbox", nil), id)
	mt.Eventually(t, "the passing name is free", func() bool { return strings.Contains(alice.Call("mesh_roster", nil, nil), "claude: offline") })
}

func TestHookNeverFailsItsHost(t *testing.T) {
	m, _, host := claudeWindow(t)
	quiet := func(input string) {
		t.Helper()
		if out, err := hookCommand(m, "claude", input, "--newer-flag").CombinedOutput(); err != nil || len(out) > 0 {
			t.Fatalf("%q gave %v, %s", input, err, out)
		}
	}
	const stop = `{"hook_event_name":"Stop"}`
	for _, input := range []string{"", "junk", `{"hook_event_name":5}`, `{"hook_event_name":"Other"}`} {
		quiet(input)
	}
	m.Run("down")
	quiet(stop)
	mt.Must(t, host.Cmd.Process.Signal(syscall.SIGSTOP))
	quiet(stop)
	mt.Must(t, host.Cmd.Process.Kill())
	host.Close()
	quiet(stop)
}

func TestCodexWindowsResumedInTheOtherOrderKeepTheirNames(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	status := func(host *mt.MCP, thread string) string {
		host.Request("tools/call", client.Args{"name": "mesh_status", "_meta": client.Args{"threadId": thread}})
		return host.Line()
	}
	a, b := m.StartMCP("codex-mcp-client"), m.StartMCP("codex-mcp-client")
	mt.Contains(t, report(m, "codex", "UserPromptSubmit", "a", ""), "call mesh_status")
	mt.Contains(t, status(a, "a")+status(b, "b"), "You are codex in", "You are codex-2 in")
	a.Close()
	b.Close()
	b, a = m.StartMCP("codex-mcp-client"), m.StartMCP("codex-mcp-client")
	mt.Contains(t, status(a, "a"), "You are codex in")
	mt.Contains(t, status(b, "b"), "You are codex-2 in")
}

func TestReminderOutlivesTheHost(t *testing.T) {
	m, alice, host := claudeWindow(t)
	report(m, "claude", "UserPromptSubmit", "c", "")
	id := alice.DM("claude", "x")
	host.Call("mesh_inbox", nil)
	report(m, "claude", "StopFailure", "c", "")
	host.Close()
	host = m.StartMCP("claude-code")
	mt.Contains(t, host.Instructions+host.Call("mesh_inbox", nil), "a note for you", "by its id: "+id)
}
