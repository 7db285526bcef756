package hosts

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"os"
	"path/filepath"
)

//go:embed plugins/opencode/meshmail.ts
var opencodePlugin []byte

func (s *Setup) opencodeFile(names ...string) string {
	return filepath.Join(s.dir("XDG_CONFIG_HOME", ".config"), "opencode", filepath.Join(names...))
}

// OpenCode's own command can add a server but not remove one, so its file is edited.
func (s *Setup) opencode() error {
	names := []string{"opencode.jsonc", "opencode.json"}
	if s.Connect {
		if _, err := os.Stat(s.opencodeFile(names[0])); err != nil {
			names = names[1:]
		}
		names = names[:1]
	}
	for _, name := range names {
		if err := s.editJSON(s.opencodeFile(name), func(doc *settings) {
			if !s.Connect {
				doc.member([]string{"mcp", serverName}, nil)
				return
			}
			doc.member([]string{"mcp", serverName, "type"}, "local")
			doc.member([]string{"mcp", serverName, "command"}, s.server())
		}); err != nil {
			return err
		}
	}
	settings, _ := json.Marshal(object{"hook": s.argv("hook", "opencode"), "trimContext": s.TrimContext})
	plugin := bytes.Replace(opencodePlugin, []byte(`{ hook: ["meshmail", "hook", "opencode"], trimContext: false }`), settings, 1)
	s.file(s.opencodeFile("plugin", "meshmail.ts"), plugin)
	s.advise("Start OpenCode again to use it.")
	return nil
}
