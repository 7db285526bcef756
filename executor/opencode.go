package executor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"

	"github.com/tailscale/hujson"
	"github.com/tidwall/gjson"

	"github.com/meshmail/meshmail/executor/proc"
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
	config := object{}
	_ = json.Unmarshal(standardJSON([]byte(lookup(c.spec.Env, "OPENCODE_CONFIG_CONTENT"))), &config) // the user's, if any
	// An agent's rules outrank all others. Formatters and language servers run programs on a write.
	agent := cmp.Or(c.Agent, "meshmail-run")
	maps.Copy(config, object{
		"agent": object{agent: object{"mode": "primary", "disable": false, "permission": permission}},
		"mcp":   openCodeServersOff(c.spec.Env), "formatter": false, "lsp": false, "share": "disabled",
	})
	c.setenv("OPENCODE_CONFIG_CONTENT="+encode(config), "OPENCODE_PERMISSION="+encode(permission), "OPENCODE_DISABLE_PROJECT_CONFIG=1")
	// A title saves a call to the model.
	c.args("run", "--format", "json", "--pure", "--print-logs", "--log-level", "ERROR", "--title", "meshmail")
	c.option("--agent", agent)
	c.option("--model", c.Model)
	return nil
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
		data, _ := os.ReadFile(path)
		for name := range gjson.GetBytes(standardJSON(data), "mcp").Map() {
			off[name] = object{"enabled": false}
		}
	}
	return off
}

// standardJSON strips comments, and leaves what it cannot parse as it is.
func standardJSON(data []byte) []byte {
	data, _ = hujson.Standardize(data)
	return data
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
