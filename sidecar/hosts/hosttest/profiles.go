//go:build hosts

package hosttest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Profile is all that a test needs to know of one host. What the host cannot do is left zero.
type Profile struct {
	// configure points the host at its model, and answers what it would ask at its first start.
	configure func(*Host)
	// oneShot comes before the prompt of a run with no window.
	oneShot []string
	// ready is on screen when a window takes a prompt. started, if set, must hold too.
	ready   string
	started func(*Host) bool
	// question is on screen while a starting window asks something, whose second choice is the right one.
	question string

	// Wakes says that mail starts a turn in an idle window.
	Wakes bool
	// New, Clear, compact and quit are the host's own commands.
	New, Clear, compact, quit string
	// busy is on screen during a turn, and compacted once compact has finished.
	busy, compacted string
	// Resume opens the folder's latest conversation.
	Resume []string

	// Shell calls the shell tool, which asks no permission in a window opened with AllowShell.
	Shell      func(command string) Step
	AllowShell []string
	// Foreground has a subagent do a task while its parent waits, and Background while its parent goes on.
	Foreground, Background func(task string) []Step
	// Finish ends a subagent's task, where plain text does not.
	Finish Step
	// OwnName says that a subagent has a name of its own. Elsewhere it shares its parent's.
	OwnName bool
}

var profiles = map[string]Profile{
	"claude": {
		configure: configureClaude, oneShot: []string{"-p"}, ready: "for shortcuts", question: "No, keep manual mode", busy: "esc to interrupt",
		Wakes: true,
		New:   "/new", Clear: "/clear", compact: "/compact", compacted: "Compacted", quit: "/exit", Resume: []string{"--continue"},
		Shell:      func(command string) Step { return Step{Own: "Bash", Args: object{"command": command}} },
		AllowShell: []string{"--allowedTools", "Bash"},
		Foreground: func(task string) []Step { return claudeAgent(task, false) },
		Background: func(task string) []Step { return claudeAgent(task, true) },
	},
	"codex": {
		configure: configureCodex, oneShot: []string{"exec", "--skip-git-repo-check", "--dangerously-bypass-hook-trust"},
		ready: "for shortcuts", started: codexTrustsHooks, question: "Trust all and continue", busy: "esc to interrupt",
		Wakes: true,
		New:   "/new", Clear: "/clear", compact: "/compact", compacted: "Context compacted", quit: "/quit", Resume: []string{"resume", "--last"},
		Shell: func(command string) Step { return Step{Own: "exec_command", Args: object{"cmd": command}} },
		// Its sandbox keeps a command from any socket.
		AllowShell: []string{"--sandbox", "danger-full-access"},
		Foreground: func(task string) []Step {
			return append(codexAgent(task), Step{Namespace: "collaboration", Own: "wait_agent", Args: object{"timeout_ms": 120_000}})
		},
		Background: codexAgent,
		OwnName:    true,
	},
	"opencode": {
		configure: configureOpenCode, oneShot: []string{"run"}, ready: "ctrl+p commands", busy: "esc interrupt",
		Wakes: true,
		New:   "/new", Clear: "/clear", compact: "/compact", compacted: "Compaction ·", quit: "/exit", Resume: []string{"--continue"},
		Shell: func(command string) Step {
			return Step{Own: "bash", Args: object{"command": command, "description": "Runs a command"}}
		},
		Foreground: func(task string) []Step { return openCodeTask(task, false) },
		Background: func(task string) []Step { return openCodeTask(task, true) },
	},
	"gemini": {
		configure: configureGemini, oneShot: []string{"-p"}, ready: "Type your message", busy: "esc to cancel",
		New: "/new", Clear: "/clear", compact: "/compress", compacted: "compressed from", quit: "/quit", Resume: []string{"--resume", "latest"},
		Shell:      func(command string) Step { return Step{Own: "run_shell_command", Args: object{"command": command}} },
		AllowShell: []string{"--yolo"},
		Foreground: func(task string) []Step {
			return []Step{{Own: "invoke_agent", Args: object{"agent_name": "generalist", "prompt": task}}}
		},
		Finish: Step{Own: "complete_task", Args: object{"result": object{"response": "Finished."}}},
	},
}

func claudeAgent(task string, background bool) []Step {
	return []Step{{Own: "Agent", Args: object{"description": "look", "prompt": task, "subagent_type": "general-purpose", "run_in_background": background}}}
}

func codexAgent(task string) []Step {
	name := fmt.Sprintf("task_%x", task) // which no other subagent may have
	return []Step{{Namespace: "collaboration", Own: "spawn_agent", Args: object{"task_name": name, "message": task, "fork_turns": "none"}}}
}

func openCodeTask(task string, background bool) []Step {
	return []Step{{Own: "task", Args: object{"description": "look", "prompt": task, "subagent_type": "general", "background": background}}}
}

// codexTrustsHooks is needed since Codex shows its prompt before it asks about the hooks.
func codexTrustsHooks(h *Host) bool {
	config, _ := os.ReadFile(filepath.Join(h.Home, ".codex", "config.toml"))
	return strings.Contains(string(config), "trusted_hash")
}

func configureClaude(h *Host) {
	h.Env = append(h.Env, "ANTHROPIC_BASE_URL="+h.URL, "ANTHROPIC_API_KEY="+key, "DISABLE_TELEMETRY=1", "DISABLE_AUTOUPDATER=1",
		"DISABLE_ERROR_REPORTING=1", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL=1",
		"CLAUDE_CODE_FORK_SUBAGENT=0") // or every subagent runs in the background
	h.Write(".claude.json", encode(object{
		"hasCompletedOnboarding": true, "customApiKeyResponses": object{"approved": []string{key[len(key)-20:]}},
		"projects": object{h.Dir: object{"hasTrustDialogAccepted": true}},
	}))
	h.Write(".claude/settings.json", `{"permissions": {"defaultMode": "default"}}`)
}

func configureCodex(h *Host) {
	h.Env = append(h.Env, "SCRIPTED_KEY="+key)
	h.Write(".codex/config.toml", fmt.Sprintf(`model_provider = "scripted" # the user's comment
check_for_update_on_startup = false
[model_providers.scripted]
name = "scripted"
base_url = "%s/v1"
env_key = "SCRIPTED_KEY"
wire_api = "responses"
[projects.%q]
trust_level = "trusted"
`, h.URL, h.Dir))
}

func configureOpenCode(h *Host) {
	h.Env = append(h.Env, "OPENCODE_DISABLE_MODELS_FETCH=1", "OPENCODE_DISABLE_AUTOUPDATE=1", "npm_config_offline=true",
		"OPENCODE_EXPERIMENTAL_BACKGROUND_SUBAGENTS=1")
	// Until this package looks installed, each start tries to install it under a lock. A run that
	// ends meanwhile leaves the lock, and the next one waits a minute before it loads any plugin.
	h.Write(".config/opencode/node_modules/.keep", "")
	h.Write(".config/opencode/package-lock.json", `{"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}`)
	h.Write(".config/opencode/opencode.json", encode(object{"model": "scripted/model", "provider": object{"scripted": object{
		"npm": "@ai-sdk/openai-compatible", "options": object{"baseURL": h.URL + "/v1", "apiKey": key}, "models": object{"model": object{}},
	}}}))
}

func configureGemini(h *Host) {
	h.Env = append(h.Env, "GEMINI_API_KEY="+key, "GOOGLE_GEMINI_BASE_URL="+h.URL, "GEMINI_CLI_TRUST_WORKSPACE=true", "GEMINI_MODEL=gemini-2.5-pro")
	h.Write(".gemini/settings.json", `{ // the user's comment
  "security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": false}
}`)
}
