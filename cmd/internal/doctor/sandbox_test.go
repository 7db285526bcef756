package doctor_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshmail/meshmail/cmd/internal/doctor"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestSandboxThatHoldsOnlyShellCommands(t *testing.T) {
	p := newMachine(t)
	p.Dir = filepath.Join(p.user, "project")
	p.write("project/.git/HEAD", "")
	for _, host := range []string{"claude", "codex"} {
		p.write(host, "")
		p.Run("connect", host)
	}
	p.trustCodexHooks()
	const claude, codex, network = "project/.claude/settings.json", ".codex/config.toml", "sandbox_workspace_write.network_access = true\n"
	for _, c := range []struct {
		file, text string
		blocks     bool
	}{
		{claude, `{"sandbox": {"enabled": true}}`, true},
		{claude, `{"sandbox": {"enabled": true, "excludedCommands": ["git *", "meshmail"]}}`, true},
		{claude, `{"sandbox": {"enabled": true, "excludedCommands": ["git *", "meshmail dm *"]}}`, false},
		{claude, `{"sandbox": {"enabled": true, "network": {"allowAllUnixSockets": true}}}`, false},
		{claude, `{"sandbox": {"enabled": false}}`, false},
		{codex, "", true},
		{codex, "sandbox_mode = 'read-only'\n" + network, true},
		{codex, "sandbox_mode = 'workspace-write'\n" + network, false},
		{codex, "sandbox_mode = 'danger-full-access'\n", false},
		{".codex/rules/mine.rules", `prefix_rule(pattern=["meshmail", "dm"], decision="allow")`, false},
	} {
		before, allow := p.read(c.file), "network_access"
		if c.file == claude {
			allow = "excludedCommands"
		}
		if p.write(c.file, c.text+before); c.blocks {
			mt.Contains(t, p.finds(doctor.Note, allow), c.file)
		} else if out := p.Run("doctor", "--least-free", "1"); strings.Contains(out, allow) {
			t.Errorf("with %s:\n%s", c.text, out)
		}
		p.write(c.file, before)
	}
}

func TestSandboxThatHoldsAllOfGemini(t *testing.T) {
	p := newMachine(t)
	p.Dir = filepath.Join(p.user, "project")
	p.write("project/.env", "")
	p.write("gemini", "")
	p.Run("connect", "gemini")
	const settings = "project/.gemini/settings.json"
	allowed, plain := fmt.Sprintf(`{"tools": {"sandbox": {"enabled": true, "command": "sandbox-exec", "allowedPaths": [%q]}}}`, p.Home), p.More
	for _, c := range []struct{ file, text, variable, says, mend string }{
		{settings, `{"tools": {"sandbox": "docker"}}`, "", "tools.sandbox runs it in a container", settings},
		{settings, `{"tools": {"sandbox": {"enabled": true, "command": "podman"}}}`, "", "in a container", settings},
		{settings, `{"tools": {"sandbox": true}}`, "", "sandbox", "settings.json"},
		{settings, `{"tools": {"sandbox": {"command": "docker"}}}`, "", "", ""},
		{settings, `{"tools": {"sandbox": "docker"}}`, "GEMINI_SANDBOX=0", "", ""},
		{settings, `{"tools": {"sandbox": false}}`, "GEMINI_SANDBOX=Docker", "in a container", "unset GEMINI_SANDBOX"},
		{"project/.env", "A=b\r\nexport GEMINI_SANDBOX=\"docker\"\r\n", "", "in a container", "project/.env"},
		{"project/.env", "# GEMINI_SANDBOX=docker\n", "", "", ""},
		{settings, `{"tools": {"sandbox": "sandbox-exec"}}`, "", "allowedPaths", "settings.json"},
		{settings, allowed, "", "", ""},
		{settings, allowed, "SEATBELT_PROFILE=strict-open", "use permissive-open", "unset SEATBELT_PROFILE"},
		{settings, `{"security": {"toolSandboxing": true}}`, "", "", ""},
	} {
		p.More = append(strings.Fields(c.variable), plain...)
		if p.write(c.file, c.text); c.says == "" {
			p.finds(doctor.OK, "its tools are registered")
		} else {
			mt.Contains(t, p.finds(doctor.Problem, c.says), c.mend)
		}
		p.write(c.file, "")
	}
}
