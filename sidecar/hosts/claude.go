package hosts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

func init() {
	register(descriptor{
		name:    "claude",
		plan:    (*Setup).claude,
		servers: func(s *Setup) []setting { return []setting{{s.claudeState(), "mcpServers." + serverName}} },
		lock:    lockClaudeState,
		inspect: inspectClaude,
		advice:  "Start Claude Code again to use it.",

		commandLine: &commandLine{
			commands: []string{"mcp", "doctor"}, flags: []string{"-p", "--print"},
			valued: []string{"--agent", "--model", "-n", "--name", "-r", "--resume", "--settings", "-w", "--worktree"},
		},
		headless:                claudeIsHeadless,
		projectVariables:        setting{".claude/settings.json", "env"},
		shellMarks:              []string{"CLAUDECODE", "CLAUDE_CODE_SESSION_ID"},
		conversationVariable:    "CLAUDE_CODE_SESSION_ID",
		serverKnowsConversation: true,
		subagents: &subagentHooks{beforeTool: "PreToolUse", shellTool: "Bash", refusal: func(reason string) object {
			return object{"hookSpecificOutput": object{"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason}}
		}},

		mayWait: claudeMayWait,
	})
}

// claudeRule is the permission rule that covers all of meshmail's tools.
const claudeRule = "mcp__" + serverName

func (s *Setup) claudeSettings() string {
	return filepath.Join(s.dir("CLAUDE_CONFIG_DIR", ".claude"), "settings.json")
}

// claudeState is the file that lists the user's MCP servers. Claude Code prefers its older name, if that exists.
func (s *Setup) claudeState() string {
	older := filepath.Join(s.dir("CLAUDE_CONFIG_DIR", ".claude"), ".config.json")
	if info, err := os.Stat(older); err == nil && info.Size() > 0 {
		return older
	}
	return filepath.Join(s.dir("CLAUDE_CONFIG_DIR"), ".claude.json")
}

func (s *Setup) claude() error {
	if err := s.editJSON(s.claudeState(), claudeJSON, func(doc *settings) {
		doc.server("mcpServers", object{"type": "stdio", "command": s.Program, "args": s.server()[1:]})
	}); err != nil {
		return err
	}
	return s.editJSON(s.claudeSettings(), claudeJSON, func(doc *settings) {
		// A rule that was there before meshmail's hooks is the user's own, and stays.
		connected := matching(s.hookPattern("claude"))(doc.root)
		if s.Connect || !doc.original.Allowed && (connected || s.registered != nil) {
			doc.element([]string{"permissions", "allow"}, matching(`^"`+claudeRule+`"$`), claudeRule)
		}
		if s.Connect && !connected {
			doc.original.Allowed = len(doc.differences) == 0
		}
		s.setHooks(doc, "claude", 5,
			hook{event: "SessionStart"}, hook{event: "UserPromptSubmit"}, hook{event: "PostToolUse"}, hook{event: "PermissionRequest"},
			hook{event: "Notification"}, hook{event: "Stop"}, hook{event: "StopFailure"},
			hook{"SessionStart", true}, hook{"UserPromptSubmit", true}, hook{"Stop", true})
		// Subagents share the server and the shell's variables, so only a hook can keep them from their parent's mail.
		doc.hookGroup([]string{"hooks", "PreToolUse"}, matching(s.hookPattern("claude")),
			object{"matcher": "^Bash$|" + claudeRule + "__.*", "hooks": []object{s.hookEntry("claude", 5)}})
	})
}

var claudeJSON = dialect{byteOrderMark: true}

// lockClaudeState takes the lock under which open windows read and rewrite that
// file, so that neither side loses a change. It is a folder, and expires.
func lockClaudeState(ctx context.Context, s *Setup) (unlock func(), err error) {
	const expiry = 10 * time.Second
	lock := s.claudeState() + ".lock"
	ctx, cancel := context.WithTimeout(ctx, 2*expiry)
	defer cancel()
	for {
		err := os.Mkdir(lock, 0o700)
		if err == nil {
			return func() { _ = os.Remove(lock) }, nil
		}
		if info, _ := os.Stat(lock); !errors.Is(err, fs.ErrExist) || info != nil && time.Since(info.ModTime()) > expiry {
			return func() {}, nil // no window can be holding it
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return nil, fmt.Errorf("another program holds %s: try again", lock)
		}
	}
}

// claudeIsHeadless finds the SDK, and a background job. A window that was opened from a job's shell has another id than the job.
func claudeIsHeadless([]string) bool {
	return strings.HasPrefix(os.Getenv("CLAUDE_CODE_ENTRYPOINT"), "sdk-") ||
		strings.HasPrefix(os.Getenv("CLAUDE_CODE_SESSION_ID"), filepath.Base(os.Getenv("CLAUDE_JOB_DIR")))
}

func claudeMayWait(h Hook) bool {
	// Outside its terminal interface, Claude Code waits for a background hook before it goes on or exits.
	if os.Getenv("CLAUDE_CODE_SESSION_ATTENDED") == "0" || cmp.Or(os.Getenv("CLAUDE_CODE_ENTRYPOINT"), "cli") != "cli" {
		return false
	}
	// Other programs load Claude Code's hooks, and run each to its end.
	if rec, _ := h.record(); rec.Socket != "" {
		return cmp.Or(rec.Host, h.Host) == h.Host
	}
	return os.Getenv("CLAUDE_PID") == strconv.Itoa(hostProcess())
}

func inspectClaude(in *Inspection, dir string) {
	top := projectDirs(dir)[0]
	files := slices.Compact([]string{
		in.Setup.claudeSettings(), filepath.Join(dir, ".claude", "settings.json"),
		filepath.Join(dir, ".claude", "settings.local.json"), filepath.Join(top, ".claude", "settings.local.json"),
	})
	if file, off := lastSet(files, "disableAllHooks"); off.Bool() {
		in.obstacle(file, "disableAllHooks is set, so nothing wakes it: take that setting out")
	}
	// Either kind of rule, in any of the files, outranks the one that allows the tools.
	for _, file := range files {
		for _, kind := range []string{"deny", "ask"} {
			rules, _ := lookUp(file, "permissions."+kind)
			for _, rule := range rules.Array() {
				if covers, _ := path.Match(rule.Str, claudeRule+"__"+inboxTool); covers || rule.Str == claudeRule {
					in.obstacle(file, "permissions.%s has %q, so it cannot read mail by itself: take that rule out", kind, rule.Str)
				}
			}
		}
	}
	inspectClaudeSandbox(in, files)
	state := in.Setup.claudeState()
	if off, _ := lookUp(state, "projects."+gjson.Escape(top)+".disabledMcpServers"); lists(off, serverName) {
		in.obstacle(state, "this project's disabledMcpServers has meshmail, so %s: enable it with /mcp", noTools)
	}
}

// A command reaches its window's sidecar by a Unix socket, so allowing those is enough too.
func inspectClaudeSandbox(in *Inspection, files []string) {
	file, enabled := lastSet(files, "sandbox.enabled")
	_, sockets := lastSet(files, "sandbox.network.allowAllUnixSockets")
	_, excluded := lastSet(files, `sandbox.excludedCommands.#(%"`+serverName+`?*")`)
	if enabled.Bool() && !sockets.Bool() && !excluded.Exists() {
		in.sandboxedShell(file, `list each in sandbox.excludedCommands, as in "meshmail dm *"`)
	}
}
