package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"github.com/tidwall/gjson"

	"github.com/meshmail/meshmail/executor/internal/proc"
	"github.com/meshmail/meshmail/sidecar/hosts/hostfile"
)

var opencode = contract{name: "opencode", agents: true, prepare: prepareOpenCode, retrying: openCodeRetrying, parse: parseOpenCode}

var openCodeTools = toolset{Read: {"read", "grep", "glob", "list"}, Write: {"edit"}, Shell: {"bash"}}

func prepareOpenCode(_ context.Context, c *call) error {
	// Settings are merged key by key, so "*" alone would leave a user's own "allow" standing.
	permission := object{}
	for _, tool := range append(openCodeTools.allowed(Shell), "*", "task", "skill", "webfetch", "websearch", "lsp", "external_directory") {
		permission[tool] = "deny"
	}
	for _, tool := range openCodeTools.allowed(c.Tools) {
		permission[tool] = "allow"
	}
	if c.Tools == Write { // a plugin or setting written now would be a shell later
		permission["edit"] = object{"*": "allow", "*.opencode/*": "deny", "*opencode.json*": "deny"}
	}
	config := object{}
	content, _ := hostfile.StandardJSON([]byte(lookup(c.spec.Env, "OPENCODE_CONFIG_CONTENT")))
	_ = json.Unmarshal(content, &config) // the user's, if any
	// An agent's rules outrank all others. Formatters and language servers run programs on a write.
	agent := cmp.Or(c.Agent, "meshmail-run")
	maps.Copy(config, object{
		"agent": object{agent: object{"mode": "primary", "disable": false, "permission": permission}},
		"mcp":   openCodeServersOff(c.spec.Env), "formatter": false, "lsp": false, "share": "disabled",
	})
	c.setenv("OPENCODE_CONFIG_CONTENT="+encode(config), "OPENCODE_PERMISSION="+encode(permission), "OPENCODE_DISABLE_PROJECT_CONFIG=1")
	if err := hideOpenCodePlugins(c); err != nil {
		return err
	}
	// A title saves a call to the model.
	c.args("run", "--format", "json", "--pure", "--print-logs", "--log-level", "ERROR", "--title", "meshmail")
	c.option("--agent", agent)
	c.option("--model", c.Model)
	return nil
}

// hideOpenCodePlugins is needed because --pure still imports the files in a plugin folder.
func hideOpenCodePlugins(c *call) error {
	if path := openCodeProjectPlugin(c.Dir); path != "" {
		return fmt.Errorf("it would load the plugins of %s, which cannot be turned off: use another CLI or folder", path)
	}
	// Setting this also keeps it from importing those in the global folder.
	dir, err := c.mirror("config", lookup(c.spec.Env, "OPENCODE_CONFIG_DIR"), "plugin", "plugins")
	c.setenv("OPENCODE_CONFIG_DIR=" + dir)
	return err
}

// openCodeProjectPlugin returns a file in or above dir that is a plugin or names one, if there is any.
func openCodeProjectPlugin(dir string) string {
	dir, _ = filepath.Abs(dir)
	for {
		folder := os.DirFS(dir)
		if plugins, _ := fs.Glob(folder, ".opencode/plugin*/*.[jt]s"); len(plugins) > 0 {
			return filepath.Join(dir, plugins[0])
		}
		for _, name := range []string{"opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"} {
			if path := filepath.Join(dir, name); gjson.GetBytes(readSettings(path), "plugin*.0").Exists() {
				return path
			}
		}
		if dir == filepath.Dir(dir) {
			return ""
		}
		dir = filepath.Dir(dir)
	}
}

// openCodeServersOff names the MCP servers in the user's settings, since no switch
// turns all off. Asking OpenCode for them would double the time that it takes to start.
func openCodeServersOff(env []string) object {
	home := lookup(env, "HOME")
	global := filepath.Join(cmp.Or(lookup(env, "XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "opencode")
	paths := []string{lookup(env, "OPENCODE_CONFIG"), filepath.Join(global, "config.json")}
	for _, dir := range []string{global, filepath.Join(home, ".opencode"), cmp.Or(lookup(env, "OPENCODE_CONFIG_DIR"), global)} {
		paths = append(paths, filepath.Join(dir, "opencode.json"), filepath.Join(dir, "opencode.jsonc"))
	}
	off := object{}
	for _, path := range paths {
		for name := range gjson.GetBytes(readSettings(path), "mcp").Map() {
			off[name] = object{"enabled": false}
		}
	}
	return off
}

// openCodeRetrying reads the log, since its events say nothing until the last retry.
func openCodeRetrying(line []byte, stderr bool) string {
	if !stderr || !bytes.Contains(line, []byte("stream error")) {
		return ""
	}
	return string(line)
}

func parseOpenCode(out proc.Output) (r report) {
	for event := range events(out.Stdout) {
		switch part := event.Get("part"); event.Get("type").Str {
		case "step_start": // the answer is the last step's words
			r.text = ""
		case "text":
			r.text += part.Get("text").Str
		case "step_finish":
			r.Input += part.Get("tokens.input").Int()
			r.Cached += part.Get("tokens.cache.read").Int() + part.Get("tokens.cache.write").Int()
			r.Output += part.Get("tokens.output").Int() + part.Get("tokens.reasoning").Int()
			if cost := part.Get("cost"); cost.Num > 0 { // it says 0 for a model whose price it does not know
				r.addCost(cost)
			}
		case "error":
			r.complaint = cmp.Or(event.Get("error.data.message").Str, event.Get("error.name").Str, unexplained)
			r.status = event.Get("error.data.statusCode").Int()
		}
	}
	return r
}
