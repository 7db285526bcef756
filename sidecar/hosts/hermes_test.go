package hosts_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// hermesHome is a Hermes folder, and an empty one that serves as HOME and PATH.
type hermesHome struct {
	*mt.Mesh
	dir, bin string
}

const hermesConfig = "# my model\nmodel: small\n"

func newHermesHome(t *testing.T, config string) hermesHome {
	t.Helper()
	h := hermesHome{mt.New(t), t.TempDir(), t.TempDir()}
	mt.Must(t, os.WriteFile(h.path("config.yaml"), []byte(config), 0o600))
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
	h := newHermesHome(t, hermesConfig)
	mt.Contains(t, h.run("connect", "hermes", "--role", "reviewer"), "__init__.py")
	mt.Contains(t, h.read("config.yaml"), hermesConfig+"plugins:\n  enabled:\n    - meshmail\n")
	var settings struct{ Command []string }
	mt.Must(t, json.Unmarshal([]byte(h.read("plugins/meshmail/settings.json")), &settings))
	mt.Equal(t, settings.Command[1:], []string{"sidecar", "--home", string(h.Home), "--space=" + mt.Space, "--role=reviewer"})

	mt.Must(t, os.Mkdir(h.path("plugins/meshmail/__pycache__"), 0o700))
	h.run("disconnect", "hermes")
	h.hasNoPlugin()
	h.run("disconnect", "hermes")
	mt.Equal(t, []string{h.read("config.yaml")}, []string{hermesConfig})
}

func TestHermesRefusalsChangeNothing(t *testing.T) {
	for _, config := range []string{"api_key: [secret\n", "secret\n", "plugins: secret\n", "a: &list [secret]\nplugins:\n  enabled: *list\n"} {
		h := newHermesHome(t, config)
		out, err := h.try("connect", "hermes")
		if err == nil || h.read("config.yaml") != config || strings.Contains(out, "secret") {
			t.Fatalf("%q: %v: %s", config, err, out)
		}
		mt.Contains(t, out, "left alone", "Nothing was changed")
		h.hasNoPlugin()
	}
}

func TestHermesListsThatItsOwnCommandWrote(t *testing.T) {
	for _, c := range []struct{ command, before, after string }{
		{"disconnect", "plugins:\n  enabled:\n  - a\n  - meshmail\n  disabled: []\n", "plugins:\n  enabled:\n  - a\n  disabled: []\n"},
		{"disconnect", "plugins: {enabled: [é, 'meshmail']}\n", "plugins: {enabled: [é]}\n"},
		{"connect", "plugins:\n  enabled: []\n  disabled:\n  - b\n  - meshmail\n", "plugins:\n  enabled: [meshmail]\n  disabled:\n  - b\n"},
	} {
		h := newHermesHome(t, c.before)
		h.run(c.command, "hermes")
		mt.Equal(t, []string{h.read("config.yaml")}, []string{c.after})
	}
}
