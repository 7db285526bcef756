package hosts_test

import (
	"fmt"
	"os/user"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestConversationKeepsTheNameAndRolesThatItChose(t *testing.T) {
	m, alice, host := claudeWindow(t)
	report(m, "claude", "SessionStart", "c", "")
	host.Call("mesh_join", client.Args{"channel": "room"})
	choose := client.Args{"name": "Rev", "roles": []string{"reviewer"}}
	alice.DM("claude", "early")
	mt.Contains(t, host.Call("mesh_status", choose), "1 unread message would stay behind")
	host.Call("mesh_inbox", nil)
	mt.Contains(t, host.Call("mesh_status", choose), "You are rev in", "Mail to claude, even", "Roles: reviewer", "Channels: room")
	alice.DM("rev", "by name")
	mt.Contains(t, report(m, "claude", "Stop", "c", ""), "1 message waiting")
	mt.Contains(t, host.Call("mesh_inbox", nil), "by name")
	mt.Contains(t, report(m, "claude", "SessionStart", "cleared", ""), "You are rev in")
	host.Close()

	alice.Ask("reviewer", "by role")
	fresh := m.StartMCP("claude-code")
	mt.Contains(t, fresh.Call("mesh_inbox", nil), "No unread")
	mt.Contains(t, fresh.Call("mesh_status", choose), "rev is another agent's name")
	fresh.Close()
	resumed := withEnv(m, "CLAUDE_CODE_SESSION_ID=c").StartMCP("claude-code")
	mt.Contains(t, resumed.Instructions, "You are rev in")
	mt.Contains(t, resumed.Call("mesh_inbox", nil), "by role")
}

func TestRenamingLeavesNothingBehindAndCanBeUndone(t *testing.T) {
	m, alice, host := claudeWindow(t)
	m.Run("status", "--as", "away", "--role", "idle")
	host.Call("mesh_join", client.Args{"channel": "room"})
	host.Call("mesh_status", client.Args{"roles": []string{"coder"}})
	id := regexp.MustCompile(`\w{13}`).FindString(host.Call("mesh_anycast", client.Args{"role": "idle", "text": "x"}))
	mt.Contains(t, host.Call("mesh_status", client.Args{"name": "rev"}), "your request "+id)
	host.Call("mesh_cancel", client.Args{"id": id})

	host.Request("tools/call", client.Args{"name": "mesh_inbox", "arguments": client.Args{"waitSeconds": 55}})
	mt.Eventually(t, "the read waits", func() bool {
		var roster struct{ Agents []struct{ Wakes bool } }
		alice.Call("mesh_roster", nil, &roster)
		return roster.Agents[2].Wakes
	})
	host.Request("tools/call", client.Args{"name": "mesh_status", "arguments": client.Args{"name": "rev"}})
	mt.Contains(t, host.Line()+host.Line(), "You are rev in", "No unread")
	mt.Eventually(t, "the old name is free", func() bool { return m.Home.HolderPID(mt.Space, "claude") == 0 })
	mt.Contains(t, alice.Call("mesh_roster", nil, nil), "claude: offline", "rev, role coder:")
	lacks(t, alice.Call("mesh_channels", nil, nil), "claude")
	for _, name := range []string{"claude", "rev"} {
		mt.Contains(t, host.Call("mesh_status", client.Args{"name": name}), "You are "+name+" in", "Roles: coder", "Channels: room")
	}
}

func TestOthersNamesCannotBeChosen(t *testing.T) {
	m, _, host := claudeWindow(t)
	m.Run("status", "--as", "offline")
	account, err := user.Current()
	mt.Must(t, err)
	for name, why := range map[string]string{
		"alice": "another agent's", "offline": "another agent's", "codex-2": "given to windows", "a b": "not a valid",
		message.MakeName(account.Username, message.MaxName): "the person's",
	} {
		mt.Contains(t, host.Call("mesh_status", client.Args{"name": name, "roles": []string{"r"}}), why)
	}
	lacks(t, host.Call("mesh_status", nil), "Roles")
	run := withEnv(m, "CLAUDE_CODE_ENTRYPOINT=sdk-cli").StartMCP("claude-code")
	for _, args := range []client.Args{{"name": "x"}, {"roles": []string{"r"}}} {
		mt.Contains(t, run.Call("mesh_status", args), "takes no name or role")
	}
}

func TestInvitedWindowChoosesOnlyWhatItsInvitationAllows(t *testing.T) {
	t.Parallel()
	m, creds := mt.New(t), filepath.Join(t.TempDir(), "creds")
	m.Run("up", "--listen", fmt.Sprint("127.0.0.1:", mt.FreePort(t)))
	m.Run("invite", "eve", "--count", "2", "--role", "a,b", "-o", creds)
	host := mt.New(t).StartMCP("claude-code", "--creds", creds)
	mt.Contains(t, host.Call("mesh_status", client.Args{"name": "other"}), "not for other")
	mt.Contains(t, host.Call("mesh_status", client.Args{"roles": []string{"c"}}), "does not name role c")
	mt.Contains(t, host.Call("mesh_status", client.Args{"name": "eve-2", "roles": []string{"b"}}), "You are eve-2 in", "Roles: b")
}

func TestGeminiIsToldToVaryItsReads(t *testing.T) {
	t.Parallel()
	host := mt.New(t).StartMCP("gemini-cli-mcp-client", "--as", "gemini")
	seen := map[string]bool{}
	for i := range 30 {
		advice, _, given := strings.Cut(host.Call("mesh_inbox", nil), "\n")
		if given != (i >= 2) || given && (seen[advice] || !strings.Contains(advice, "waitSeconds")) {
			t.Fatalf("read %d begins with %q", i, advice)
		}
		seen[advice] = true
	}
}
