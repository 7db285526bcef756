package hosts

import (
	"bytes"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"
)

// A pattern, unlike a folder, takes in __init__.py and leaves out __pycache__.
//
//go:embed plugins/hermes/*.py plugins/hermes/plugin.yaml
var hermesPlugin embed.FS

func (s *Setup) hermesFile(names ...string) string {
	return filepath.Join(s.dir("HERMES_HOME", ".hermes"), filepath.Join(names...))
}

// Hermes gets a plugin, and its own command lists that in config.yaml.
func (s *Setup) hermes() error {
	dir, config := s.hermesFile("plugins", serverName), s.hermesFile("config.yaml")
	var before []byte
	var parsed struct {
		Plugins struct{ Enabled, Disabled []string }
	}
	// This only reads, so that Hermes is never asked to rewrite a file that it would misread.
	if err := s.edit(config, func(old []byte) ([]byte, []string, error) {
		before = old
		if err := yaml.Unmarshal(old, &parsed); err != nil {
			return nil, nil, err
		}
		return old, nil, nil
	}); err != nil {
		return err
	}
	enabled := slices.Contains(parsed.Plugins.Enabled, serverName) && !slices.Contains(parsed.Plugins.Disabled, serverName)

	if s.Connect {
		if err := s.writeHermesPlugin(dir); err != nil {
			return err
		}
	}
	if enabled != s.Connect {
		s.changes = append(s.changes, config)
		verb := map[bool]string{true: "enable", false: "disable"}[s.Connect]
		if err := s.run(!s.Connect, "hermes", "plugins", verb, serverName); err != nil {
			return err
		}
		s.steps = append(s.steps, func(context.Context) error { return s.rescueComments(config, before) })
	}
	if _, err := os.Lstat(dir); err == nil && !s.Connect {
		// The whole folder goes, since Python and the plugin keep caches in it.
		s.steps = append(s.steps, func(context.Context) error { s.say("Removed %s", dir); return os.RemoveAll(dir) })
	}
	s.advise("Start Hermes again to use it, or run: hermes gateway restart")
	return nil
}

func (s *Setup) writeHermesPlugin(dir string) error {
	const source = "plugins/hermes"
	files, err := hermesPlugin.ReadDir(source)
	if err != nil {
		return err
	}
	for _, f := range files {
		content, err := hermesPlugin.ReadFile(path.Join(source, f.Name()))
		if err != nil {
			return err
		}
		s.file(filepath.Join(dir, f.Name()), content)
	}
	settings, err := json.Marshal(object{"command": append(s.argv("sidecar"), s.Flags...)})
	s.file(filepath.Join(dir, "settings.json"), append(settings, '\n'))
	return err
}

// rescueComments keeps the earlier config.yaml if Hermes dropped a comment from it, as its older releases do.
func (s *Setup) rescueComments(config string, before []byte) error {
	after, _ := os.ReadFile(config) // a file that is gone has lost its comments too
	for line := range bytes.Lines(before) {
		if _, comment, ok := bytes.Cut(line, []byte("#")); !ok || bytes.Contains(after, bytes.TrimSpace(comment)) {
			continue
		}
		kept, err := os.CreateTemp(filepath.Dir(config), "config.yaml.before-meshmail-*")
		if err != nil {
			return err
		}
		s.say("Hermes dropped comments from %s. The earlier file is %s", config, kept.Name())
		_, err = kept.Write(before)
		return errors.Join(err, kept.Close())
	}
	return nil
}
