package hosts_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	mt "github.com/meshmail/meshmail/mesh/meshtest"
)

// hermesHome is a Hermes folder, and a PATH that holds only a stand-in for the hermes command.
type hermesHome struct {
	*mt.Mesh
	dir, bin string
}

const (
	hermesConfig = "# my model\nmodel: small\n"
	// The stand-in keeps the comment, or with hermesRewrites drops it.
	hermesKeeps    = `printf '# my model\nmodel: small\nplugins:\n  %sd: [%s]\n' "$2" "$3" >"$HERMES_HOME/config.yaml"`
	hermesRewrites = `printf 'model: small\nplugins:\n  %sd: [%s]\n' "$2" "$3" >"$HERMES_HOME/config.yaml"`
)

func newHermesHome(t *testing.T, config, script string) hermesHome {
	t.Helper()
	h := hermesHome{mt.New(t), t.TempDir(), t.TempDir()}
	if config != "" {
		mt.Must(t, os.WriteFile(h.path("config.yaml"), []byte(config), 0o600))
	}
	if script != "" {
		script = "#!/bin/sh\n[ -f \"$HERMES_HOME/plugins/$3/plugin.yaml\" ] || exit 1\n" + script
		mt.Must(t, os.WriteFile(filepath.Join(h.bin, "hermes"), []byte(script), 0o700)) //nolint:gosec // it is a program
	}
	return h
}

func (h hermesHome) path(name string) string { return filepath.Join(h.dir, name) }

func (h hermesHome) read(name string) string {
	h.T.Helper()
	content, err := os.ReadFile(h.path(name))
	mt.Must(h.T, err)
	return string(content)
}

func (h hermesHome) try(args ...string) (string, error) {
	cmd := h.Command(args...)
	cmd.Env = append(cmd.Env, "HOME="+h.bin, "HERMES_HOME="+h.dir, "PATH="+h.bin)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (h hermesHome) run(args ...string) string {
	h.T.Helper()
	out, err := h.try(args...)
	if err != nil {
		h.T.Fatalf("%v: %s", err, out)
	}
	return out
}

func (h hermesHome) hasNoPlugin() {
	h.T.Helper()
	if _, err := os.Stat(h.path("plugins/meshmail")); err == nil {
		h.T.Fatal("the plugin is there")
	}
}

func TestHermesConnectsAndDisconnects(t *testing.T) {
	h := newHermesHome(t, hermesConfig, hermesKeeps)
	out := h.run("connect", "hermes", "--role", "reviewer")
	mt.Contains(t, out, "__init__.py", "Ran hermes plugins enable meshmail")
	mt.Contains(t, h.read("config.yaml"), "# my model", "enabled: [meshmail]")
	var settings struct{ Command []string }
	mt.Must(t, json.Unmarshal([]byte(h.read("plugins/meshmail/settings.json")), &settings))
	mt.Equal(t, settings.Command[1:], []string{"sidecar", "--home", string(h.Home), "--space=" + mt.Space, "--role=reviewer"})
	if again := h.run("connect", "hermes", "--role", "reviewer"); strings.Contains(out, "dropped") ||
		strings.Contains(again, "Wrote") || strings.Contains(again, "Ran") {
		t.Fatalf("first:\n%s\nagain:\n%s", out, again)
	}

	mt.Must(t, os.Mkdir(h.path("plugins/meshmail/__pycache__"), 0o700))
	mt.Contains(t, h.run("disconnect", "hermes"), "Ran hermes plugins disable meshmail", "Removed")
	h.hasNoPlugin()
	h.run("disconnect", "hermes")
	mt.Contains(t, h.run("connect", "hermes"), "Ran hermes plugins enable meshmail")
}

func TestHermesDroppedCommentsAreKept(t *testing.T) {
	h := newHermesHome(t, hermesConfig, hermesRewrites)
	out := h.run("connect", "hermes")
	kept, _ := filepath.Glob(h.path("config.yaml.before-*"))
	if len(kept) != 1 || !strings.Contains(out, kept[0]) || h.read(filepath.Base(kept[0])) != hermesConfig {
		t.Fatalf("kept %v:\n%s", kept, out)
	}
}

func TestHermesRefusalsChangeNothing(t *testing.T) {
	for _, c := range []struct{ config, script, says string }{
		{"api_key: [secret\n", hermesKeeps, "left alone"},
		{hermesConfig, "", "not on PATH"},
	} {
		h := newHermesHome(t, c.config, c.script)
		out, err := h.try("connect", "hermes")
		if err == nil || h.read("config.yaml") != c.config || strings.Contains(out, "secret") {
			t.Fatalf("%v: %s", err, out)
		}
		mt.Contains(t, out, c.says, "Nothing was changed")
		h.hasNoPlugin()
	}
}

func TestHermesConnectsWithAnySparseConfig(t *testing.T) {
	for _, config := range []string{"", "# my model\n", "plugins:\n", "plugins:\n  enabled:\n  entries: {}\n"} {
		mt.Contains(t, newHermesHome(t, config, hermesKeeps).run("connect", "hermes"), "Ran hermes plugins enable")
	}
}
