package doctor_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/meshmail/meshmail/cmd/internal/doctor"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func (p machine) read(path string) string {
	text, _ := os.ReadFile(filepath.Join(p.user, path))
	return string(text)
}

// trustCodexHooks writes what Codex does when the user trusts all hooks.
func (p machine) trustCodexHooks() {
	config := p.read(".codex/config.toml")
	command := gjson.Get(p.read(".codex/hooks.json"), "hooks.Stop.0.hooks.0.command").Raw
	for _, event := range []string{"session_start", "user_prompt_submit", "post_tool_use", "permission_request", "stop"} {
		hash := sha256.Sum256(fmt.Appendf(nil, `{"event_name":%q,"hooks":[{"async":false,"command":%s,"timeout":5,"type":"command"}]}`, event, command))
		config += fmt.Sprintf("[hooks.state.\"%s/.codex/hooks.json:%s:0:0\"]\ntrusted_hash = \"sha256:%x\"\n", p.user, event, hash)
	}
	p.write(".codex/config.toml", config)
}

func TestCodexHooksThatAreNotTrusted(t *testing.T) {
	p := newMachine(t)
	p.write("codex", "")
	p.Run("connect", "codex")
	p.finds(doctor.Problem, "skips 5 of meshmail's hooks")
	p.trustCodexHooks()
	p.finds(doctor.OK, "its tools are registered")
	trusted := p.read(".codex/config.toml")
	for _, config := range []string{trusted + "enabled = false\n", strings.Replace(trusted, "sha256:", "sha256:0", 1)} {
		p.write(".codex/config.toml", config)
		p.finds(doctor.Problem, "skips 1 of")
	}
}

func TestSettingsThatKeepAHostFromItsMail(t *testing.T) {
	p := newMachine(t)
	p.write("project/.git/HEAD", "")
	var err error
	p.Dir, err = filepath.EvalSymlinks(filepath.Join(p.user, "project"))
	mt.Must(t, err)
	p.write(".codex/config.toml", fmt.Sprintf("[projects.%q]\ntrust_level = 'trusted'\n", p.Dir))
	for _, host := range []string{"claude", "codex", "gemini", "opencode"} {
		p.write(host, "")
		p.Run("connect", host)
	}
	p.trustCodexHooks()
	for _, c := range []struct{ file, text, says string }{
		{".claude/settings.json", "// mine\n" + p.read(".claude/settings.json"), "will not load it, since it has a comment"},
		{".claude.json", fmt.Sprintf(`{"projects": {%q: {"disabledMcpServers": ["meshmail"]}},`, p.Dir) + p.read(".claude.json")[1:], "disabledMcpServers"},
		{"project/.claude/settings.json", `{"disableAllHooks": true}`, "disableAllHooks"},
		{"project/.claude/settings.json", `{"permissions": {"deny": ["mcp__*"]}}`, "permissions.deny"},
		{"project/.claude/settings.local.json", `{"permissions": {"ask": ["mcp__meshmail"]}}`, "permissions.ask"},
		{"project/.claude/settings.json", `{"disableAllHooks": false, "permissions": {"deny": ["mcp__other", "Bash(*)"]}}`, ""},
		{"project/.codex/config.toml", "features.hooks = false", "features.hooks"},
		{"project/.codex/config.toml", "features.codex_hooks = false", "features.codex_hooks"},
		{"project/.codex/config.toml", "mcp_servers.meshmail.enabled = false", "no tools"},
		{"project/.codex/config.toml", "mcp_servers.meshmail.disabled_tools = ['mesh_inbox']", "disabled_tools"},
		{"project/.codex/config.toml", "mcp_servers.meshmail.enabled_tools = ['mesh_dm']", "enabled_tools"},
		{"project/.gemini/settings.json", `{"hooksConfig": {"enabled": false}}`, "hooksConfig.enabled"},
		{"project/.gemini/settings.json", `{"hooksConfig": {"disabled": ["meshmail hook gemini --home /x"]}}`, "hooksConfig.disabled"},
		{"project/.gemini/settings.json", `{"mcp": {"allowed": ["other"]}}`, "leaves meshmail out"},
		{"project/.gemini/settings.json", `{"mcp": {"excluded": ["meshmail"]}}`, "leaves meshmail out"},
		{".gemini/mcp-server-enablement.json", `{"meshmail": {"enabled": false}}`, "no tools"},
		{"project/opencode.json", `{"mcp": {"meshmail": {"enabled": false}}}`, "no tools"},
		{"project/opencode.json", `{"tools": {"meshmail*": false}}`, "tools has"},
		{"project/opencode.jsonc", `{"permission": {"meshmail_mesh_inbox": "ask"}}`, "permission has"},
		{"project/opencode.jsonc", `{"permission": "deny"}`, ""},
		{"project/opencode.json", `{"permission": {"*": "deny", "meshmail_*": "allow"}}`, ""},
	} {
		before := p.read(c.file)
		if p.write(c.file, c.text); c.says == "" {
			p.finds(doctor.OK, "its tools are registered")
		} else if mend := p.finds(doctor.Problem, c.says); !strings.Contains(mend, c.file) && !strings.Contains(mend, "connect") {
			t.Errorf("%s is mended by %s", c.file, mend)
		}
		p.write(c.file, before)
	}
}
