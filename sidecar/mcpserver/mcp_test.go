package mcpserver_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/tools/meshtools"
)

func start(t *testing.T) (m *mt.Mesh, alice *mt.Agent, host *mt.MCP) {
	t.Parallel()
	m = mt.New(t)
	return m, m.Start("alice"), m.StartMCP("claude-code")
}

func TestToolsAreSmallAndBadLinesAreSurvived(t *testing.T) {
	m, _, host := start(t)
	mt.Contains(t, host.Instructions, "You are claude in")
	mt.Contains(t, m.StartMCP("claude-code").Instructions, "You are claude-2 in")
	for _, line := range []string{"{", "[]", "\xff"} {
		host.Write(line)
		mt.Contains(t, host.Line(), `"error"`)
	}
	host.Request("tools/list", nil)
	if list := host.Line(); len(list) >= 10_000 || strings.Count(list, `"inputSchema"`) != len(meshtools.Registry) {
		t.Fatalf("the list has %d bytes: %s", len(list), list)
	}
	mt.Contains(t, host.Call("mesh_dm", client.Args{"to": "alice", "message": "x"}), `unknown key "message"`)
}

func TestMailComesBackIfTheHostDiesFirst(t *testing.T) {
	m, alice, host := start(t)
	id := alice.DM("claude", "x")
	mt.Contains(t, host.Call("mesh_inbox", nil), id)
	host.Close()
	host = m.StartMCP("claude-code")
	mt.Contains(t, host.Instructions, "Already waiting under that name: 1 message")
	mt.Contains(t, host.Call("mesh_inbox", nil), id+"] dm from alice, redelivered")

	// A cancellation that comes after the answer is not one.
	host.Write(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":2}}`)
	host.Call("mesh_roster", nil)
	mt.Must(t, host.Cmd.Process.Kill())
	host.Close()
	mt.Contains(t, m.StartMCP("claude-code").Call("mesh_inbox", nil), "No unread")
}

func TestOutlivingAnAnswerConfirmsItButNotAPeek(t *testing.T) {
	m, alice, host := start(t)
	alice.DM("claude", "read")
	host.Call("mesh_inbox", nil)
	mt.Eventually(t, "it is confirmed", func() bool { return strings.Contains(alice.Call("mesh_receipts", nil, nil), ": read") })
	alice.DM("claude", "peeked")
	host.Call("mesh_inbox", client.Args{"peek": true})
	host.Call("mesh_status", nil)
	host.Close()
	mt.Equal(t, mt.Texts(m.Start("claude").Drain()), []string{"peeked"})
}

func TestCancelledReadClearsNothing(t *testing.T) {
	_, alice, host := start(t)
	for range 30 {
		call := host.Request("tools/call", client.Args{"name": "mesh_inbox", "arguments": client.Args{"waitSeconds": 50}})
		host.Write(fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%d}}`, call))
		host.Line()
		id := alice.DM("claude", "x")
		mt.Contains(t, host.Call("mesh_inbox", nil), id)
	}
}
