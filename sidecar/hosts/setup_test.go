package hosts

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshmail/meshmail/sidecar"
)

// emptyHome gives the test an empty home, and a PATH with no host on it.
func emptyHome(t *testing.T) (home string) {
	home = t.TempDir()
	for _, variable := range []string{"CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "XDG_CONFIG_HOME", "HERMES_HOME"} {
		t.Setenv(variable, "")
	}
	t.Setenv("HOME", home)
	t.Setenv("PATH", home)
	return home
}

func put(t *testing.T, path, text string) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o700)); err != nil {
		t.Fatal(err)
	}
}

func get(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

func stateHome() sidecar.Home { return sidecar.Home(os.Getenv("HOME") + "-state") }

func runSetup(t *testing.T, connect bool, host string) (string, error) {
	var out strings.Builder
	s := Setup{Connect: connect, Program: "/opt/it's here/meshmail", Home: stateHome(), Out: &out}
	err := s.Run(t.Context(), host)
	return out.String(), err
}

var settingsFiles = map[string]string{
	"claude": ".claude/settings.json", "codex": ".codex/hooks.json", "gemini": ".gemini/settings.json", "opencode": ".config/opencode/opencode.jsonc",
}

func TestUnreadableSettingsAreLeftAlone(t *testing.T) {
	for host, file := range settingsFiles {
		for _, text := range []string{`{"a": `, `{"a": secret}`, `[]`, `{"hooks": 1, "mcp": 1}`, "\xff\xfe{\x00}\x00"} {
			home := emptyHome(t)
			put(t, filepath.Join(home, file), text)
			said, err := runSetup(t, true, host)
			if err == nil || strings.Contains(err.Error(), "secret") || !strings.Contains(err.Error(), file) || said != "" || len(snapshot(t, home)) != strings.Count(file, "/")+1 || get(filepath.Join(home, file)) != text {
				t.Errorf("%s with %q: %v\n%s", host, text, err, said)
			}
		}
	}
}

func TestUsersHooksOutliveConnectAndDisconnect(t *testing.T) {
	path := filepath.Join(emptyHome(t), settingsFiles["claude"])
	const ours, theirs = `{"command": "/old/meshmail hook claude --home /x"}`, `{"command": "/x/lint hook claude --home /x"}`
	put(t, path, `{"hooks": {"Stop": [{"hooks": [`+ours+`, `+theirs+`]}, {"hooks": [`+ours+`]}, {"hooks": [`+ours+`]}]}}`)
	for _, connect := range []bool{true, false} {
		if _, err := runSetup(t, connect, "claude"); err != nil || !strings.Contains(get(path), theirs) || strings.Contains(get(path), "/old") {
			t.Fatalf("%v\n%s", err, get(path))
		}
	}
	if strings.Contains(get(path), "meshmail") {
		t.Fatal(get(path))
	}
}

func TestConnectSaysWhichFlagsItReplaced(t *testing.T) {
	put(t, filepath.Join(emptyHome(t), settingsFiles["gemini"]), `{"mcpServers": {"meshmail": {"command": "meshmail", "args": ["mcp", "--role", "dev"]}}}`)
	for _, want := range []bool{true, false} {
		if out, err := runSetup(t, true, "gemini"); err != nil || strings.Contains(out, "ran: meshmail mcp --role dev") != want {
			t.Fatalf("connect said %q, %v", out, err)
		}
	}
}
