package hosts

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// fakeHosts gives the test an empty home, and a PATH on which each host only notes its arguments.
func fakeHosts(t *testing.T) (home string) {
	home = t.TempDir()
	for _, variable := range []string{"CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "XDG_CONFIG_HOME"} {
		t.Setenv(variable, "")
	}
	t.Setenv("HOME", home)
	t.Setenv("PATH", home)
	for _, name := range []string{"claude", "codex", "gemini"} {
		put(t, filepath.Join(home, name), "#!/bin/sh\necho \"$@\" >>\"$HOME/ran\"\n")
	}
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

func runSetup(t *testing.T, connect bool, host string, flags ...string) (string, error) {
	var out strings.Builder
	err := (&Setup{Connect: connect, Program: "/opt/it's here/meshmail", Home: "/state", Flags: flags, Out: &out}).Run(t.Context(), host)
	return out.String(), err
}

var settingsFiles = map[string]string{
	"claude": ".claude/settings.json", "codex": ".codex/hooks.json", "gemini": ".gemini/settings.json", "opencode": ".config/opencode/opencode.jsonc",
}

func TestConnectKeepsTheUsersSettings(t *testing.T) {
	const strict = "{\n\t\"permissions\": {\n\t\t\"allow\": [\n\t\t\t\"Bash(ls)\"\n\t\t]\n\t},\n\t\"hooks\": {\n\t\t\"Stop\": [\n\t\t\t{\"hooks\": []}\n\t\t]\n\t}\n}\n"
	commented := "// mine\n" + strings.NewReplacer(`ls)"`, `ls)" // safe`, "\t}\n}", "\t} /* last */\n}").Replace(strict)
	for host, file := range settingsFiles {
		for _, before := range []string{strict, commented, "\ufeff" + strings.ReplaceAll(commented, "\n", "\r\n")} {
			home := fakeHosts(t)
			path, kept := filepath.Join(home, file), filepath.Join(home, "dotfiles", "kept")
			put(t, kept, before)
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.Symlink(kept, path)); err != nil {
				t.Fatal(err)
			}
			said, err := runSetup(t, true, host, "--role=a")
			after := get(kept)
			if err != nil || !strings.Contains(said, "Changed "+path+"\n  + ") || !strings.Contains(after, "/state") || before == strict && !json.Valid([]byte(after)) {
				t.Fatalf("%s: %v\n%s\n%s", host, err, said, after)
			}
			if said, err = runSetup(t, true, host, "--role=a"); err != nil || strings.Contains(said, "Changed") || get(kept) != after {
				t.Fatalf("%s, repeated: %v\n%s", host, err, said)
			}
			if _, err = runSetup(t, true, host, "--role=b"); err != nil || strings.Contains(get(kept), "=a") || !strings.Contains(get(kept)+get(filepath.Join(home, "ran")), "--role=b") {
				t.Fatalf("%s, with another role: %v\n%s", host, err, get(kept))
			}
			if _, err = runSetup(t, false, host); err != nil || get(kept) != before {
				t.Fatalf("%s, undone: %v\n%q\n%q", host, err, get(kept), before)
			}
		}
	}
}

func TestUnreadableSettingsAreLeftAlone(t *testing.T) {
	for host, file := range settingsFiles {
		for _, text := range []string{`{"a": `, `[]`, `{"hooks": 1, "mcp": 1}`, "\xff\xfe{\x00}\x00"} {
			home := fakeHosts(t)
			put(t, filepath.Join(home, file), text)
			said, err := runSetup(t, true, host)
			if err == nil || !strings.Contains(err.Error(), file) || said+get(filepath.Join(home, "ran")) != "" || get(filepath.Join(home, file)) != text {
				t.Errorf("%s with %q: %v\n%s", host, text, err, said)
			}
		}
	}
}

func TestUsersHooksOutliveConnectAndDisconnect(t *testing.T) {
	path := filepath.Join(fakeHosts(t), settingsFiles["claude"])
	const ours, theirs = `{"command": "/old/meshmail hook claude --home /x"}`, `{"command": "/x/lint hook claude --home /x"}`
	put(t, path, `{"hooks": {"Stop": [{"hooks": [`+ours+`, `+theirs+`]}, {"hooks": [`+ours+`]}, {"hooks": [`+ours+`]}]}} // end`)
	for _, connect := range []bool{true, false} {
		if _, err := runSetup(t, connect, "claude"); err != nil || !strings.Contains(get(path), theirs) || strings.Contains(get(path), "/old") {
			t.Fatalf("%v\n%s", err, get(path))
		}
	}
	if strings.Contains(get(path), "meshmail") {
		t.Fatal(get(path))
	}
}
