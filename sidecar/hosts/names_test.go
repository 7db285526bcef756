package hosts_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// checkouts returns m as seen from a repository's main checkout and then from each of its linked worktrees.
func checkouts(m *mt.Mesh, folders ...string) []*mt.Mesh {
	top := m.T.TempDir()
	write := func(path, text string) {
		mt.Must(m.T, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)))
	}
	git := filepath.Join(top, "main", ".git")
	write(filepath.Join(git, "HEAD"), "")
	var all []*mt.Mesh
	for i, folder := range slices.Concat([]string{"main"}, folders) {
		in := *m
		in.Dir = filepath.Join(top, folder)
		if all = append(all, &in); i > 0 {
			own := filepath.Join(git, "worktrees", fmt.Sprint(i))
			write(filepath.Join(own, "HEAD"), "")
			write(filepath.Join(own, "commondir"), "../..\n")
			write(filepath.Join(in.Dir, ".git"), "gitdir: "+own+"\n")
		}
	}
	return all
}

func withEnv(m *mt.Mesh, variables ...string) *mt.Mesh {
	other := *m
	other.More = variables
	return &other
}

func nameIn(text string) string {
	return regexp.MustCompile(`You are ([\w-]+) in`).FindStringSubmatch(text + " You are nobody in")[1]
}

func lacks(t *testing.T, text, part string) {
	t.Helper()
	if strings.Contains(text, part) {
		t.Fatalf("%q is in: %s", part, text)
	}
}

func TestWorktreesKeepTheirNamesInAnyOrder(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	in := checkouts(m, "wt-a", "other/wt-a", "2", "My Fix")
	want := []string{"claude", "claude-wt-a", "claude-wt-a-2", "claude-wt2", "claude-my-fix"}
	for _, i := range []int{0, 1, 2, 3, 4, 4, 3, 2, 1, 0} {
		host := in[i].StartMCP("claude-code")
		mt.Equal(t, []string{nameIn(host.Instructions)}, want[i:i+1])
		host.Close()
	}
	in[1].StartMCP("claude-code")
	mt.Equal(t, []string{
		nameIn(in[1].StartMCP("claude-code").Instructions),
		nameIn(in[1].StartMCP("claude-code", "--as", "bob").Instructions),
		nameIn(in[1].StartMCP("some-client").Instructions),
	}, []string{"claude-wt-a-3", "bob", "some"})
}

func TestWorktreeIsToldOfMailUnderItsOldName(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	in, alice := checkouts(m, "wt-a"), m.Start("alice")
	old := in[0].StartMCP("claude-code")
	report(m, "claude", "SessionStart", "old", "")
	old.Close()
	id := alice.DM("claude", "x")

	host := in[1].StartMCP("claude-code")
	mt.Contains(t, report(m, "claude", "SessionStart", "new", ""), "You are claude-wt-a in", "1 message for claude")
	mt.Contains(t, host.Call("mesh_inbox", nil), "No unread")

	// The old conversation still has its name and mail here, and does not hand them on.
	mt.Contains(t, report(m, "claude", "SessionStart", "old", ""), "You are claude in")
	mt.Contains(t, host.Call("mesh_inbox", client.Args{"peek": true}), id)
	mt.Eventually(t, "the worktree's name is free", func() bool { return m.Home.HolderPID(mt.Space, "claude-wt-a") == 0 })
	mt.Contains(t, report(m, "claude", "SessionStart", "cleared", ""), "You are claude-wt-a in")
}

// startWaker runs the waiting hook, and returns a function that gives its notice.
func startWaker(m *mt.Mesh, conversation string) func() string {
	var out strings.Builder
	cmd := hookCommand(m, "claude", fmt.Sprintf(`{"session_id":%q}`, conversation), "--wait")
	cmd.Stderr = &out
	mt.Must(m.T, cmd.Start())
	return func() string {
		_ = cmd.Wait()
		return out.String()
	}
}

func TestOnlyAResumedConversationIsWokenByOlderMail(t *testing.T) {
	m, alice, host := claudeWindow(t)
	report(m, "claude", "SessionStart", "first", "")
	alice.DM("claude", "old")
	open := func(conversation string) {
		host.Close()
		host = withEnv(m, "CLAUDE_CODE_SESSION_ID="+conversation).StartMCP("claude-code")
		report(m, "claude", "SessionStart", conversation, "")
	}
	open("first")
	mt.Contains(t, startWaker(m, "first")(), "1 message waiting")

	open("second")
	mt.Contains(t, report(m, "claude", "UserPromptSubmit", "second", ""), "1 message waiting", "s ago, before this conversation began")

	// A waker that listens has passed over the old mail, and newer mail wakes it.
	for i, begin := range []func(string){open, func(cleared string) { report(m, "claude", "SessionStart", cleared, "") }} {
		conversation := fmt.Sprint("new", i)
		begin(conversation)
		report(m, "claude", "Idle", conversation, "")
		notice := startWaker(m, conversation)
		mt.Eventually(t, "the waker listens", func() bool {
			var roster struct{ Agents []struct{ Wakes bool } }
			text := alice.Call("mesh_roster", nil, &roster)
			return roster.Agents[1].Wakes && strings.Contains(text, "claude: idle")
		})
		alice.DM("claude", "new")
		mt.Contains(t, notice(), fmt.Sprint(i+2, " messages waiting"), "before this conversation began")
		host.Call("mesh_inbox", client.Args{"peek": true})
	}
}

func TestOneShotRunTakesAPassingName(t *testing.T) {
	m, alice, window := claudeWindow(t)
	window.Close()
	id := alice.DM("claude", "x")
	alice.Call("mesh_join", client.Args{"channel": "room"}, nil)
	run := withEnv(m, "CLAUDE_CODE_ENTRYPOINT=sdk-cli", "CLAUDE_CODE_SESSION_ID=c")
	for tool, c := range map[string]struct {
		args  client.Args
		stays bool
	}{
		"":             {},
		"mesh_inbox":   {},
		"mesh_dm":      {client.Args{"to": "alice", "text": "x"}, true},
		"mesh_send":    {client.Args{"channel": "room", "text": "x"}, true},
		"artifact_put": {client.Args{"text": "x"}, true},
	} {
		host := run.StartMCP("claude-code", "--role", "reviewer")
		name := nameIn(host.Instructions)
		mt.Contains(t, name, "claude-run-")
		if tool != "" {
			lacks(t, host.Call(tool, c.args), id)
			lacks(t, alice.Call("mesh_roster", nil, nil), "reviewer")
		}
		mt.Equal(t, []string{report(m, "claude", "UserPromptSubmit", "c", ""), report(m, "claude", "Stop", "c", "")}, []string{"", ""})
		host.Close()
		if roster := alice.Call("mesh_roster", nil, nil); strings.Contains(roster, name) != c.stays {
			t.Errorf("after %q the roster is: %s", tool, roster)
		}
	}
	mt.Contains(t, run.StartMCP("claude-code", "--as", "claude").Call("mesh_inbox", nil), id)
}

func TestKilledOneShotRunLeavesTheRosterLater(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	alice, host := m.Start("alice"), withEnv(m, "CLAUDE_CODE_ENTRYPOINT=sdk-cli").StartMCP("claude-code")
	mt.Contains(t, host.Call("mesh_roster", nil), "claude-run-")
	mt.Must(t, host.Cmd.Process.Kill())
	host.Close()
	mt.Eventually(t, "it is offline", func() bool { return strings.Contains(alice.Call("mesh_roster", nil, nil), "offline") })
	m.StartMCP("claude-code").Close()
	lacks(t, alice.Call("mesh_roster", nil, nil), "claude-run-")
}

func TestSubagentLeavesItsParentsMailAlone(t *testing.T) {
	m, alice, host := claudeWindow(t)
	report(m, "claude", "Stop", "c", "")
	id := alice.DM("claude", "x")
	subagent := func(event, tool string) string {
		return report(m, "claude", event, "c", fmt.Sprintf(`,"agent_id":"a","tool_name":%q,"tool_use_id":"use"`, tool))
	}
	mt.Equal(t, []string{subagent("PostToolUse", "Read"), subagent("PreToolUse", "mcp__meshmail__mesh_dm")}, []string{"", ""})
	mt.Contains(t, alice.Call("mesh_roster", nil, nil), "claude: idle")
	mt.Contains(t, subagent("PreToolUse", "mcp__meshmail__mesh_inbox"), `"permissionDecision":"deny"`)
	mt.Equal(t, []string{report(m, "claude", "PreToolUse", "c", `,"tool_name":"mcp__meshmail__mesh_inbox"`)}, []string{""})

	// Where no hook runs before the call, the one after it gives the mail back.
	host.Request("tools/call", client.Args{"name": "mesh_inbox", "_meta": client.Args{"claudecode/toolUseId": "use"}})
	mt.Contains(t, host.Line(), id)
	subagent("PostToolUse", "mcp__meshmail__mesh_inbox")
	mt.Contains(t, startWaker(m, "c")(), "1 message waiting")
	mt.Contains(t, host.Call("mesh_inbox", nil), id)
}

func TestCodexSubagentTakesNoNameOrRole(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	alice := m.Start("alice")
	m.StartMCP("codex-mcp-client")
	report(m, "codex", "UserPromptSubmit", "parent", "")
	child := m.StartMCP("codex-mcp-client", "--role", "reviewer")
	report(m, "codex", "UserPromptSubmit", "parent", `,"agent_id":"child"`)
	child.Request("tools/call", client.Args{"name": "mesh_status", "_meta": client.Args{
		"threadId": "child", "x-codex-turn-metadata": client.Args{"thread_source": "subagent"},
	}})
	mt.Contains(t, child.Line(), "You are codex-run-")
	lacks(t, alice.Call("mesh_roster", nil, nil), "reviewer")
	lacks(t, alice.Call("mesh_roster", nil, nil), "codex-2")

	m.StartMCP("codex-mcp-client")
	mt.Contains(t, report(m, "codex", "UserPromptSubmit", "second", ""), "You are codex-2 in")
}

func TestAgentsShellActsAsTheAgent(t *testing.T) {
	m, _, _ := claudeWindow(t)
	account, err := user.Current()
	mt.Must(t, err)
	person := message.MakeName(account.Username, message.MaxName)
	if person == "claude" {
		t.Skip("the person has the window's name")
	}
	shell := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), "/bin/sh", append([]string{"-c", `"$@"; exit`, "sh", mt.Binary(t)}, args...)...)
		cmd.Env = []string{"MESHMAIL_HOME=" + string(m.Home)}
		out, _ := cmd.CombinedOutput()
		return string(out)
	}
	mt.Contains(t, shell("status"), "You are claude in space "+mt.Space)
	mt.Contains(t, shell("inbox", "--ack", "--as", "@"+strings.ToUpper(person)), "is the person's name")
	mt.Contains(t, shell("status", "--as", "bob"), "You are bob in")
	mt.Contains(t, withEnv(m, "CLAUDECODE=1").Run("status"), "You are claude in")
	mt.Contains(t, m.Run("status"), "You are "+person+" in")
}

func TestHookWaitsOnlyInClaudeCodesTerminal(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	alice := m.Start("alice")
	returnsEmpty := func(m *mt.Mesh) {
		t.Helper()
		notices := make(chan string, 1)
		notice := startWaker(m, "c")
		go func() { notices <- notice() }()
		mt.Eventually(t, "the hook ends", func() bool { return len(notices) > 0 })
		mt.Equal(t, []string{<-notices}, []string{""})
	}
	returnsEmpty(m)
	other := m.StartMCP("cursor-vscode")
	alice.DM("cursor", "x")
	returnsEmpty(m)
	other.Close()

	notice := startWaker(withEnv(m, fmt.Sprint("CLAUDE_PID=", os.Getpid())), "c") // before its sidecar has started
	m.StartMCP("claude-code")
	alice.DM("claude", "x")
	mt.Contains(t, notice(), "1 message waiting")
	returnsEmpty(withEnv(m, "CLAUDE_CODE_ENTRYPOINT=claude-vscode"))
}

func TestHookFindsItsSidecarThroughAScript(t *testing.T) {
	m, _, _ := claudeWindow(t)
	script := filepath.Join(t.TempDir(), "logged.sh")
	// Written by a child, since a file that this process had open may be busy in another test's fork.
	mt.Must(t, exec.CommandContext(t.Context(), "/bin/sh", "-c", `printf '#!/bin/sh\n"$@"\nexit\n' > "$0" && chmod +x "$0"`, script).Run())
	cmd := exec.CommandContext(t.Context(), script, mt.Binary(t), "hook", "claude")
	cmd.Env, cmd.Stdin = m.Env(), strings.NewReader(`{"hook_event_name":"SessionStart"}`)
	out, err := cmd.Output()
	mt.Must(t, err)
	mt.Contains(t, string(out), "You are claude in")
}
