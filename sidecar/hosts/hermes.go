package hosts

import (
	"cmp"
	"embed"
	"encoding/json"
	"os"
	"path"
	"path/filepath"
)

// A pattern, unlike a folder, takes in __init__.py and leaves out __pycache__.
//
//go:embed plugins/hermes/*.py plugins/hermes/plugin.yaml
var hermesPlugin embed.FS

func init() {
	register(descriptor{
		name: "hermes",
		plan: (*Setup).hermes,
		servers: func(s *Setup) []setting {
			return []setting{{s.hermesFile("plugins", serverName, "settings.json"), "@this"}}
		},
		advice: "Start Hermes again to use it, or run: hermes gateway restart",
	})
}

func (s *Setup) hermesFile(names ...string) string {
	return filepath.Join(s.dir("HERMES_HOME", ".hermes"), filepath.Join(names...))
}

// Hermes gets a plugin, which config.yaml must list.
func (s *Setup) hermes() error {
	dir := s.hermesFile("plugins", serverName)
	if err := s.hermesPluginFiles(dir); err != nil {
		return err
	}
	if _, err := os.Lstat(dir); err == nil && !s.Connect {
		// The whole folder goes, since Python and the plugin keep caches in it.
		s.leftovers = append(s.leftovers, dir)
	}
	return s.edit(s.hermesFile("config.yaml"), func(d *draft) error {
		if s.Connect {
			if err := (yamlList{"plugins", "disabled"}).set(d, false); err != nil {
				return err
			}
		}
		return yamlList{"plugins", "enabled"}.set(d, s.Connect)
	})
}

func (s *Setup) hermesPluginFiles(dir string) error {
	const source = "plugins/hermes"
	files, err := hermesPlugin.ReadDir(source)
	if err != nil {
		return err
	}
	for _, f := range files {
		content, err := hermesPlugin.ReadFile(path.Join(source, f.Name()))
		if err := cmp.Or(err, s.file(filepath.Join(dir, f.Name()), content)); err != nil {
			return err
		}
	}
	settings, _ := json.Marshal(object{"command": append(s.argv("sidecar"), s.Flags...)})
	return s.file(filepath.Join(dir, "settings.json"), append(settings, '\n'))
}
