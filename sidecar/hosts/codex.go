package hosts

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/tidwall/gjson"
)

func init() {
	register(descriptor{
		name:    "codex",
		plan:    (*Setup).codex,
		servers: func(s *Setup) []setting { return []setting{{s.codexFile("config.toml"), "mcp_servers." + serverName}} },
		inspect: inspectCodex,
		advice:  "Start Codex again, and trust the new hooks when it asks.",

		commandLine:          &codexCommandLine,
		shellMarks:           []string{"CODEX_THREAD_ID"},
		conversationVariable: "CODEX_THREAD_ID",
		projectVariables:     setting{".codex/config.toml", "mcp_servers." + serverName + ".env"},
		terminals:            codexTerminals,

		underDaemon:     underCodexDaemon,
		locate:          locateCodex,
		sessionVariable: "CODEX_SESSION_ID",
		withoutDaemon:   "Start it as codex --no-daemon.",

		wake: wakeCodex,
	})
}

var codexCommandLine = commandLine{
	commands: []string{"exec", "e", "review", "mcp"},
	valued: []string{
		"-a", "--ask-for-approval", "--add-dir", "-C", "--cd", "-c", "--config", "--disable", "--enable",
		"-i", "--image", "--local-provider", "-m", "--model", "-p", "--profile", "-s", "--sandbox",
	},
}

func (s *Setup) codexFile(name string) string {
	return filepath.Join(s.dir("CODEX_HOME", ".codex"), name)
}

// Codex asks no approval for tools with meshmail's annotations.
func (s *Setup) codex() error {
	var moves map[string]string
	if err := s.editJSON(s.codexFile("hooks.json"), dialect{}, func(doc *settings) {
		before := codexHooks(plain(doc.root))
		s.setHooks(doc, "codex", 5, hook{event: "SessionStart"}, hook{event: "UserPromptSubmit"},
			hook{event: "PostToolUse"}, hook{event: "PermissionRequest"}, hook{event: "Stop"})
		moves = codexMoves(before, codexHooks(plain(doc.root)))
	}); err != nil {
		return err
	}
	return s.edit(s.codexFile("config.toml"), func(d *draft) error {
		config, err := parseTOML(d.text)
		if err != nil {
			return err
		}
		if err := s.codexServer(d, config); err != nil {
			return err
		}
		s.moveCodexTrust(d, config, moves)
		if after, err := parseTOML(d.text); err != nil || s.Connect != (tomlTable(after, "mcp_servers", serverName) != nil) {
			return errors.New("mcp_servers is not a table that can be edited")
		}
		return nil
	})
}

// codexVariables are passed on to the sidecar. Codex gives a server only those that its entry names.
var codexVariables = []string{
	"MESHMAIL_AGENT", "MESHMAIL_ROLE", "MESHMAIL_JOIN", "MESHMAIL_SPACE", "MESHMAIL_CREDS", "MESHMAIL_BUDGET", "MESHMAIL_CLAIMS",
	"MESHMAIL_MAILBOX_LIMIT", "MESHMAIL_KEEP", "MESHMAIL_LOG_FORMAT", "MESHMAIL_LOG_LEVEL",
	"CODEX_HOME", // for waking Codex, and finding its daemon
}

func (s *Setup) codexServer(d *draft, config object) error {
	old := tomlTable(config, "mcp_servers", serverName)
	if !s.Connect {
		if old != nil {
			d.removeTOML("mcp_servers", serverName)
			d.differences = append(d.differences, "- mcp_servers."+serverName)
		}
		return nil
	}
	var args []any
	for _, arg := range s.server()[1:] {
		args = append(args, arg)
	}
	variables, _ := old["env_vars"].([]any)
	for _, name := range codexVariables {
		if !slices.Contains(variables, any(name)) {
			variables = append(variables, name)
		}
	}
	values, before := object{"command": s.Program, "args": args, "env_vars": variables}, string(d.text)
	err := d.setTOML(config, "mcp_servers", serverName, values)
	if string(d.text) != before {
		d.differences = append(d.differences, "+ [mcp_servers."+serverName+"]")
		for _, key := range slices.Sorted(maps.Keys(values)) {
			d.differences = append(d.differences, "+ "+key+" = "+compact(values[key])) // JSON's strings and lists are TOML too
		}
	}
	return err
}

func inspectCodex(in *Inspection, dir string) {
	files, dirs := []string{in.Setup.codexFile("config.toml")}, projectDirs(dir)
	// Codex reads a project's settings only once the user trusts it.
	if _, trust := lastSet(files, "projects."+gjson.Escape(dirs[0])+".trust_level"); trust.Str == "trusted" {
		for _, dir := range dirs {
			files = append(files, filepath.Join(dir, ".codex", "config.toml"))
		}
	}
	const server = "mcp_servers." + serverName
	hooks := "features.hooks"
	if _, set := lastSet(files, hooks); !set.Exists() {
		hooks = "features.codex_hooks" // its older name
	}
	in.turnedOff(files, hooks, noHooks)
	inspectCodexSandbox(in, files)
	in.turnedOff(files, server+".enabled", noTools)
	if file, tools := lastSet(files, server+".disabled_tools"); lists(tools, inboxTool) {
		in.obstacle(file, "disabled_tools has %s, so it cannot read mail: take that out", inboxTool)
	}
	if file, tools := lastSet(files, server+".enabled_tools"); tools.Exists() && !lists(tools, inboxTool) {
		in.obstacle(file, "enabled_tools lacks %s, so it cannot read mail: add that", inboxTool)
	}
	if n := in.Setup.untrustedCodexHooks(); n > 0 {
		in.Obstacles = append(in.Obstacles, Obstacle{
			Text: fmt.Sprintf("it skips %d of meshmail's hooks, which are not trusted or are turned off: trust them when it asks, or with /hooks", n),
			Mend: "codex", Expected: true,
		})
	}
}

// The sandbox is on unless it is turned off, and refuses every socket. A rule can let a command run outside it.
func inspectCodexSandbox(in *Inspection, files []string) {
	for _, file := range files {
		rules, _ := filepath.Glob(filepath.Join(filepath.Dir(file), "rules", "*.rules"))
		for _, path := range rules {
			if text, _ := os.ReadFile(path); bytes.Contains(text, []byte(serverName)) {
				return
			}
		}
	}
	file, mode := lastSet(files, "sandbox_mode")
	_, network := lastSet(files, "sandbox_workspace_write.network_access")
	_, profile := lastSet(files, "default_permissions") // which has rules of its own
	if !profile.Exists() && mode.Str != "danger-full-access" && (mode.Str == "read-only" || !network.Bool()) {
		in.sandboxedShell(cmp.Or(file, files[0]), "set network_access = true under [sandbox_workspace_write], in a mode that is not read-only")
	}
}
