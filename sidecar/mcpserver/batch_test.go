package mcpserver_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

func callOf(id any, tool, args string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%v,"method":"tools/call","params":{"name":%q,"arguments":%s}}`, id, tool, args)
}

func TestBatchIsAnsweredAsOneList(t *testing.T) {
	m, alice, host := start(t)
	id := alice.DM("claude", "x")
	const notice = `{"jsonrpc":"2.0","method":"notifications/roots/list_changed"}`
	host.Write("[" + notice + "]") // which needs no answer
	host.Write("[" + strings.Join([]string{callOf(10, "mesh_inbox", "{}"), notice, "7", callOf(10, "mesh_inbox", "{}"), `{"jsonrpc":"2.0","id":"p","method":"ping"}`}, ",") + "]")
	line := host.Line()
	var answers []json.RawMessage
	if mt.Must(t, json.Unmarshal([]byte(line), &answers)); len(answers) != 4 {
		t.Fatalf("got %s", line)
	}
	mt.Contains(t, line, id, `"id":"p"`, "not a JSON-RPC", "already in use")
	host.Call("mesh_roster", nil)
	host.Close()
	mt.Contains(t, m.Run("inbox", "--as", "claude"), "No unread")
}

func TestMailInABatchIsNotClearedUntilTheHostTakesIt(t *testing.T) {
	m, alice, host := start(t)
	id := alice.DM("claude", "x")
	host.Write("[" + callOf(10, "mesh_inbox", "{}") + "," + callOf(11, "mesh_dm", `{"to":"alice","text":"x"}`) + "]")
	host.AwaitOutput()
	host.Request("ping", nil) // a sign of life, but the answer lies unread
	alice.Next()
	host.Close()
	mt.Contains(t, m.Run("inbox", "--as", "claude"), id)
}

func TestBatchPastTheLimitIsRefusedWhole(t *testing.T) {
	_, alice, host := start(t)
	calls := make([]string, protocol.MaxCalls+1)
	for i := range calls {
		calls[i] = callOf(100+i, "mesh_dm", `{"to":"alice","text":"x"}`)
	}
	host.Write("[" + strings.Join(calls, ",") + "]")
	mt.Contains(t, host.Line(), "limit of 256")
	host.Write("[" + strings.Join(calls[1:], ",") + "]")
	if host.Line(); len(alice.Drain()) != protocol.MaxCalls {
		t.Fatal("only the batch within the limit should be sent, and all of it")
	}
}
