package hosts

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
)

//go:embed plugins/opencode/meshmail.ts
var opencodePlugin []byte

var opencodeHost = descriptor{
	plan: (*Setup).opencode,
	servers: func(s *Setup) []setting {
		return []setting{{s.opencodeFile("opencode.jsonc"), "mcp." + serverName}, {s.opencodeFile("opencode.json"), "mcp." + serverName}}
	},
	inspect: inspectOpencode,
	advice:  "Start OpenCode again to use it.",
}

var opencodeJSON = dialect{comments: true, trailingCommas: true, byteOrderMark: true}

func (s *Setup) opencodeFile(names ...string) string {
	return filepath.Join(s.dir("XDG_CONFIG_HOME", ".config"), "opencode", filepath.Join(names...))
}

func (s *Setup) opencode() error {
	// OpenCode reads both files. The entry stays in the one that has it.
	files := []string{s.opencodeFile("opencode.jsonc"), s.opencodeFile("opencode.json")}
	chosen := slices.IndexFunc(files, func(file string) bool { entry, _ := lookUp(file, "mcp."+serverName); return entry.Exists() })
	if _, err := os.Stat(files[0]); chosen < 0 && err != nil {
		chosen = 1
	}
	if s.Connect {
		files = []string{files[max(chosen, 0)]}
	}
	for _, file := range files {
		if err := s.editJSON(file, opencodeJSON, func(doc *settings) {
			doc.server("mcp", object{"type": "local", "command": s.server()})
		}); err != nil {
			return err
		}
	}
	settings, _ := json.Marshal(object{"hook": s.argv("hook", "opencode"), "trimContext": s.TrimContext})
	plugin := bytes.Replace(opencodePlugin, []byte(`{ hook: ["meshmail", "hook", "opencode"], trimContext: false }`), settings, 1)
	return s.file(s.opencodeFile("plugin", "meshmail.ts"), plugin)
}

func inspectOpencode(in *Inspection, _ string) {
	plugin, _ := readFile(in.Setup.opencodeFile("plugin", "meshmail.ts"))
	in.Setup.TrimContext = bytes.Contains(plugin, []byte(`"trimContext":true`))
}
