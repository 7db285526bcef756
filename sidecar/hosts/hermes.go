package hosts

import (
	"cmp"
	"embed"
	"io/fs"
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
	files, _ := fs.Glob(hermesPlugin, "plugins/hermes/*")
	for _, file := range files {
		content, err := hermesPlugin.ReadFile(file)
		if err := cmp.Or(err, s.file(filepath.Join(dir, path.Base(file)), content)); err != nil {
			return err
		}
	}
	command := marshal(object{"command": append(s.argv("sidecar"), s.Flags...)})
	if err := s.file(filepath.Join(dir, "settings.json"), append(command, '\n')); err != nil {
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
