package mcpserver_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

func onPipesAndSockets(t *testing.T, clientName string, test func(*testing.T, *mt.Mesh, *mt.Agent, *mt.MCP)) {
	for name, pipe := range map[string]func() (r, w *os.File, err error){"pipe": os.Pipe, "socket": mt.SocketPair} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := mt.New(t)
			test(t, m, m.Start("alice"), m.StartMCPOn(pipe, clientName, "--as", "bob"))
		})
	}
}

func read(host *mt.MCP, waitSeconds int) int {
	return host.Request("tools/call", client.Args{"name": "mesh_inbox", "arguments": client.Args{"waitSeconds": waitSeconds}})
}

func cancel(host *mt.MCP, id int) {
	host.Write(fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%d}}`, id))
}

func TestUnreadAnswerIsNotConfirmedByARequestOrAHook(t *testing.T) {
	onPipesAndSockets(t, "claude-code", func(t *testing.T, m *mt.Mesh, alice *mt.Agent, host *mt.MCP) {
		id := alice.DM("bob", "x")
		read(host, 0)
		host.AwaitOutput()
		host.Request("tools/call", client.Args{"name": "mesh_dm", "arguments": client.Args{"to": "alice", "text": "alive"}})
		alice.Next()
		hook := m.Command("hook", "claude")
		hook.Stdin = strings.NewReader(`{"hook_event_name":"Stop"}`)
		mt.Must(t, hook.Run())
		host.Close()
		mt.Equal(t, message.IDs(m.Start("bob").Drain()), []string{id})
	})
}

func TestCancelThatCrossesTheAnswerReleasesIt(t *testing.T) {
	onPipesAndSockets(t, "opencode", func(t *testing.T, m *mt.Mesh, alice *mt.Agent, host *mt.MCP) {
		call := read(host, 50)
		id := alice.DM("bob", "x")
		host.AwaitOutput()
		cancel(host, call)
		mt.Contains(t, m.Run("inbox", "--as", "bob", "--wait", "5s"), id)
	})
}

func TestCancelAfterSuccessClearsTheMail(t *testing.T) {
	onPipesAndSockets(t, "opencode", func(t *testing.T, _ *mt.Mesh, alice *mt.Agent, host *mt.MCP) {
		for range 20 {
			id, call := alice.DM("bob", "x"), read(host, 0)
			mt.Contains(t, host.Line(), id)
			cancel(host, call)
			mt.Equal(t, []string{host.Call("mesh_inbox", nil)}, []string{"No unread messages."})
		}
	})
}

func TestCancelJustAsTheAnswerIsTakenLeavesANote(t *testing.T) {
	_, alice, host := start(t)
	// A check can fall between the two steps, which then are no longer in doubt.
	mt.Eventually(t, "a note names the message", func() bool {
		id, call := alice.DM("claude", "x"), read(host, 0)
		host.Line()
		cancel(host, call)
		return strings.Contains(host.Call("mesh_inbox", nil), "by its id: "+id)
	})
}

func TestServerEndsWhenItsOutputIsClosed(t *testing.T) {
	onPipesAndSockets(t, "claude-code", func(t *testing.T, m *mt.Mesh, alice *mt.Agent, host *mt.MCP) {
		for range 5 {
			read(host, 50)
		}
		mt.Must(t, host.Out.Close())
		id := alice.DM("bob", "x")
		mt.Must(t, host.Cmd.Wait())
		mt.Equal(t, message.IDs(m.Start("bob").Drain()), []string{id})
	})
}

func TestDeadHostWhosePipesStayOpenHoldsNothing(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	alice := m.Start("alice")
	stdin, in, err := os.Pipe()
	mt.Must(t, err)
	// The shell is the host. The test keeps the pipes open, and even drains them, as a child of the host could.
	host := exec.CommandContext(t.Context(), "sh", "-c", `"$0" mcp --as bob <&3 & wait`, mt.Binary(t))
	out, stdout, err := os.Pipe()
	mt.Must(t, err)
	host.Env, host.Dir, host.ExtraFiles, host.Stdout = m.Env(), m.Dir, []*os.File{stdin}, stdout
	mt.Must(t, host.Start())
	_, _ = stdin.Close(), stdout.Close()
	defer func() { _ = in.Close(); _, _ = io.Copy(io.Discard, out) }()
	lines := protocol.NewLines(out)
	next := func() string { line, err := lines.Recv(); mt.Must(t, err); return string(line) }
	_, err = io.WriteString(in, `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}
{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"mesh_inbox","arguments":{"waitSeconds":50}}}
{"jsonrpc":"2.0","id":3,"method":"ping"}
`)
	mt.Must(t, err)
	mt.Contains(t, next()+next(), `"id":3`)
	mt.Must(t, host.Process.Kill())
	_ = host.Wait()
	id := alice.DM("bob", "x")
	mt.Contains(t, next(), id)
	mt.Contains(t, m.Run("inbox", "--as", "bob", "--wait", "5s"), id)
}

func TestCallsPastTheLimitAreRefusedWhileNothingIsRead(t *testing.T) {
	_, _, host := start(t)
	const calls = 4000
	for range calls {
		host.Request("tools/list", nil)
	}
	refused := 0
	for range calls {
		if strings.Contains(host.Line(), "limit of 256 unanswered calls") {
			refused++
		}
	}
	if refused < calls/2 {
		t.Fatalf("%d of %d calls were refused", refused, calls)
	}
	mt.Contains(t, host.Call("mesh_inbox", nil), "No unread")
}

func TestWarningInAnUnreadAnswerComesAgain(t *testing.T) {
	onPipesAndSockets(t, "opencode", func(t *testing.T, m *mt.Mesh, alice *mt.Agent, host *mt.MCP) {
		m.Run("join", "news", "--as", "bob", "--keep", "1s")
		alice.Post("news", "soon gone")
		mt.Eventually(t, "the post ages out", func() bool { return !strings.Contains(m.Run("history", "--as", "alice"), "soon gone") })
		read(host, 0)
		host.AwaitOutput()
		host.Close()
		mt.Contains(t, m.Run("inbox", "--as", "bob"), "may be gone")
	})
}
