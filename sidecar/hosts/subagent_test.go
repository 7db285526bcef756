package hosts_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

const refused = "is for the main conversation"

// inShell runs meshmail as a host's shell tool would, with more variables, and returns all its output.
func inShell(m *mt.Mesh, args string, variables ...string) string {
	cmd := exec.CommandContext(m.T.Context(), "/bin/sh", "-c", `"$0" `+args+"; exit", mt.Binary(m.T))
	cmd.Env = append([]string{"MESHMAIL_HOME=" + string(m.Home)}, variables...)
	out, _ := cmd.CombinedOutput()
	return string(out)
}

func TestGeminiSubagentIsKnownByTheCallThatRunsIt(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	alice := m.Start("alice")
	m.StartMCP("gemini-cli-mcp-client")
	tool := func(event, name string) string {
		return report(m, "gemini", event, "c", fmt.Sprintf(`,"tool_name":%q`, name))
	}
	const inbox = "mcp_meshmail_mesh_inbox"
	report(m, "gemini", "BeforeAgent", "c", "")
	tool("BeforeTool", "invoke_agent")
	tool("BeforeTool", "invoke_agent")
	id := alice.DM("gemini", "x")
	report(m, "gemini", "Notification", "c", `,"notification_type":"ToolPermission"`)
	mt.Contains(t, alice.Call("mesh_roster", nil, nil), "gemini: working")

	// One of the two subagents ends, and the other goes on.
	mt.Equal(t, []string{tool("AfterTool", "invoke_agent"), tool("AfterTool", "read_file"), tool("BeforeTool", "mcp_meshmail_mesh_dm")}, []string{"", "", ""})
	mt.Contains(t, tool("BeforeTool", inbox), `"decision":"deny"`, refused)
	mt.Contains(t, inShell(m, "inbox --ack"), refused)

	mt.Contains(t, tool("AfterTool", "invoke_agent"), "1 message waiting")
	mt.Equal(t, []string{tool("BeforeTool", inbox)}, []string{""})
	mt.Contains(t, inShell(m, "inbox --peek"), id)

	// A call that was refused or interrupted has no hook at its end.
	for _, event := range []string{"AfterAgent", "BeforeAgent"} {
		tool("BeforeTool", "invoke_agent")
		report(m, "gemini", event, "c", "")
		mt.Equal(t, []string{tool("BeforeTool", inbox)}, []string{""})
	}
}

func TestMarkedSubagentsShellCannotTouchItsParentsMail(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	alice := m.Start("alice")
	m.StartMCP("opencode")
	id := alice.DM("opencode", "x")
	const mark = "MESHMAIL_SUBAGENT=opencode"
	for _, args := range []string{"inbox --ack", "--as opencode inbox --ack", "ack " + id, "call mesh_inbox", "status --attention dnd", "join room"} {
		mt.Contains(t, inShell(m, args, mark), refused)
	}
	mt.Contains(t, inShell(m, "status --as bob", mark), "You are bob")
	inShell(m, "dm alice hello", mark)
	mt.Equal(t, []string{alice.Next().From}, []string{"opencode"})
	mt.Contains(t, inShell(m, "inbox --ack"), id)
}

func TestClaudeSubagentsCommandLineIsRefusedItsParentsMail(t *testing.T) {
	m, _, _ := claudeWindow(t)
	before := func(line, more string) string {
		return report(m, "claude", "PreToolUse", "c", fmt.Sprintf(`,"tool_name":"Bash","tool_input":{"command":%q}%s`, line, more))
	}
	for line, want := range map[string]bool{
		"meshmail inbox --ack":                              true,
		"cd x && ./bin/meshmail --home /h inbox --ack | wc": true,
		"echo a\n  A=b timeout 5 meshmail ack 123":          true,
		`x=$("/opt/bin/meshmail" call mesh_inbox)`:          true,
		`bash -c 'meshmail inbox'`:                          true,
		"meshmail --as=claude inbox":                        true,
		"meshmail roster; meshmail leave room":              true,
		"meshmail inbox --as bob":                           false,
		"MESHMAIL_AGENT=bob meshmail inbox":                 false,
		"meshmail dm alice inbox":                           false,
		`grep -r "meshmail inbox" docs`:                     false,
		`git commit -m "Mend meshmail status"`:              false,
		"cd meshmail\njoin a b":                             false,
	} {
		if got := before(line, `,"agent_id":"a"`); strings.Contains(got, `"permissionDecision":"deny"`) != want {
			t.Errorf("%q got %q", line, got)
		}
	}
	mt.Equal(t, []string{before("meshmail inbox --ack", "")}, []string{""})
}

func TestCodexSubagentWithNoServerIsNotItsParentInTheShell(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	m.StartMCP("codex-mcp-client")
	report(m, "codex", "UserPromptSubmit", "parent", "")
	mt.Contains(t, inShell(m, "inbox --ack", "CODEX_THREAD_ID=child"), "whose name is not known")
	mt.Contains(t, inShell(m, "status", "CODEX_THREAD_ID=parent"), "You are codex in")
}
