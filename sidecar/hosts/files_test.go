package hosts

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestFailedWriteTakesBackTheEarlierOnes(t *testing.T) {
	dir := t.TempDir()
	at := func(name string) string { return filepath.Join(dir, name) }
	put(t, at("changed"), "old")
	before, old, fresh := snapshot(t, dir), []byte("old"), []byte("new")
	for says, last := range map[string]change{
		"cannot be written": {path: at(strings.Repeat("n", 250)), after: fresh}, // its temporary name is too long
		"has just changed":  {path: at("gone"), before: old, after: fresh},
	} {
		err := apply([]change{{path: at("changed"), before: old, after: fresh}, {path: at("a/b/made"), after: fresh}, last})
		if err == nil || !strings.Contains(err.Error(), says) || !strings.Contains(err.Error(), "Nothing was changed") || !maps.Equal(before, snapshot(t, dir)) {
			t.Fatalf("%v\n%q", err, snapshot(t, dir))
		}
	}
}

func TestSettingsInAFolderThatIsNotWritable(t *testing.T) {
	if os.Getuid() == 0 {
		t.Skip("root can write anywhere")
	}
	home := emptyHome(t)
	path := filepath.Join(home, settingsFiles["claude"])
	put(t, path, "{}")
	t.Cleanup(func() { _ = os.Chmod(filepath.Dir(path), 0o700) })
	if err := errors.Join(os.Chmod(path, 0o400), os.Chmod(filepath.Dir(path), 0o500)); err != nil {
		t.Fatal(err)
	}
	before := snapshot(t, home)
	if said, err := runSetup(t, true, "claude"); err == nil || said != "" || !maps.Equal(before, snapshot(t, home)) {
		t.Fatalf("%v\n%s", err, said)
	}
	if err := os.Chmod(path, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := runSetup(t, true, "claude"); err != nil || !strings.Contains(get(path), "hook claude") {
		t.Fatalf("%v\n%s", err, get(path))
	}
}

func TestSettingsThatAreNoFileAreRefused(t *testing.T) {
	for _, create := range []func(string) error{
		func(path string) error { return syscall.Mkfifo(path, 0o600) },
		func(path string) error { return os.Symlink(path, path) },
	} {
		if err := create(filepath.Join(emptyHome(t), ".claude.json")); err != nil {
			t.Fatal(err)
		}
		if _, err := runSetup(t, true, "claude"); err == nil || !strings.Contains(err.Error(), ".claude.json") {
			t.Fatal(err)
		}
	}
}

func TestFileThatTheHostWillNotLoadIsRefused(t *testing.T) {
	for _, c := range [][3]string{
		{"claude", "{ // mine\n}", "a comment"}, {"claude", `{"a": [1,]}`, "a comma"},
		{"codex", "{} /* mine */", "a comment"}, {"codex", "\ufeff{}", "byte-order mark"},
		{"gemini", `{"a": 1,}`, "a comma"},
	} {
		home := emptyHome(t)
		put(t, filepath.Join(home, settingsFiles[c[0]]), c[1])
		before := snapshot(t, home)
		if _, err := runSetup(t, true, c[0]); err == nil || !strings.Contains(err.Error(), c[2]) || !maps.Equal(before, snapshot(t, home)) {
			t.Errorf("%q: %v", c, err)
		}
		if _, err := runSetup(t, false, c[0]); err != nil {
			t.Errorf("%q: %v", c, err)
		}
	}
}

func TestConnectWaitsWhileClaudeSavesItsState(t *testing.T) {
	path := filepath.Join(emptyHome(t), ".claude.json")
	if err := os.Mkdir(path+".lock", 0o700); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		time.AfterFunc(time.Second, func() {
			put(t, path, `{"saved": 1}`)
			_ = os.Remove(path + ".lock")
		})
		if _, err := runSetup(t, true, "claude"); err != nil || !strings.Contains(get(path), "saved") || !strings.Contains(get(path), "meshmail") {
			t.Fatalf("%v\n%s", err, get(path))
		}
	})
}

func TestCodexTrustFollowsTheUsersHook(t *testing.T) {
	home := emptyHome(t)
	config, hooks := filepath.Join(home, ".codex", "config.toml"), filepath.Join(home, settingsFiles["codex"])
	const own = `{"hooks": [{"command": "lint"}]}`
	put(t, hooks, `{"hooks": {"PostToolUse": [{"hooks": [{"command": "/old/meshmail hook codex --home /x"}]}, `+own+`]}}`)
	trust := func(file string, group int, hash string) string {
		return fmt.Sprintf("\n[hooks.state.\"%s:post_tool_use:%d:0\"]\ntrusted_hash = %q\n", file, group, hash)
	}
	// The server's tables are as Codex's own command writes them.
	const server = "\n[mcp_servers.meshmail]\ncommand = \"/old/meshmail\"\nargs = [\"mcp\", \"--home\", \"/x\"]\n\n[mcp_servers.meshmail.env]\nA = \"b\"\n"
	project := trust("/project/hooks.json", 0, "project's")
	put(t, config, "a = 1\n"+server+trust(hooks, 0, "ours")+trust(hooks, 1, "user's")+project)
	if _, err := runSetup(t, false, "codex"); err != nil || get(config) != "a = 1\n"+trust(hooks, 0, "user's")+project {
		t.Fatalf("%v\n%s", err, get(config))
	}
}

func TestCodexPassesOnVariablesAndKeepsWhatTheUserAdded(t *testing.T) {
	config := filepath.Join(emptyHome(t), ".codex", "config.toml")
	put(t, config, "[mcp_servers.meshmail]\ncommand = 'old'\nenv_vars = ['MINE']\n[mcp_servers.meshmail.env]\nA = 'b'\n")
	if _, err := runSetup(t, true, "codex"); err != nil {
		t.Fatal(err)
	}
	server, _ := lookUp(config, "mcp_servers.meshmail")
	if !strings.HasPrefix(server.Get("env_vars").Raw, `["MINE","MESHMAIL_AGENT","MESHMAIL_ROLE"`) || server.Get("env.A").Str != "b" {
		t.Fatal(get(config))
	}
}

func TestDisconnectKeepsLaterEditsAndNeedsNoHome(t *testing.T) {
	path := filepath.Join(emptyHome(t), settingsFiles["gemini"])
	put(t, path, `{"a": 1, "hooks": {}}`)
	if _, err := runSetup(t, true, "gemini"); err != nil {
		t.Fatal(err)
	}
	put(t, path, strings.Replace(get(path), `"a": 1`, `"a": 2`, 1))
	elsewhere := Setup{Program: "meshmail", Home: stateHome() + "-other", Out: t.Output()}
	if err := elsewhere.Run(t.Context(), "gemini"); err != nil || get(path) != `{"a": 2, "hooks": {}}` {
		t.Fatalf("%v\n%s", err, get(path))
	}
}
