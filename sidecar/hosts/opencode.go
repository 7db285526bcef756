package hosts

import (
	"bytes"
	_ "embed"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/meshmail/meshmail/sidecar/hosts/hostfile"
)

//go:embed plugins/opencode/meshmail.ts
var opencodePlugin []byte

//go:embed plugins/opencode/meshmail-tui.ts
var opencodeTerminalPlugin []byte

func init() {
	register(descriptor{
		name: "opencode",
		plan: (*Setup).opencode,
		servers: func(s *Setup) []setting {
			return []setting{{s.opencodeFile("opencode.jsonc"), "mcp." + serverName}, {s.opencodeFile("opencode.json"), "mcp." + serverName}}
		},
		inspect:      inspectOpencode,
		advice:       "Start OpenCode again to use it.",
		trimsContext: true,

		commandLine: &commandLine{commands: []string{"run", "mcp"}, valued: []string{"--agent", "--log-level", "-m", "--model", "--prompt", "-s", "--session"}},
		shellMarks:  []string{"OPENCODE"},

		cancelsAnswered: true,
	})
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
	// Not tui.json: once that exists, OpenCode no longer moves a user's theme and keys into it.
	const terminalPlugin = "meshmail-tui.ts"
	if err := s.editJSON(s.opencodeFile("tui.jsonc"), opencodeJSON, func(doc *settings) {
		doc.element([]string{"plugin"}, matching(`^"\./`+regexp.QuoteMeta(terminalPlugin)+`"$`), "./"+terminalPlugin)
	}); err != nil {
		return err
	}
	if err := s.file(s.opencodeFile(terminalPlugin), opencodeTerminalPlugin); err != nil {
		return err
	}
	settings := marshal(object{"hook": s.argv("hook", "opencode"), "trimContext": s.TrimContext})
	plugin := bytes.Replace(opencodePlugin, []byte(`{ hook: ["meshmail", "hook", "opencode"], trimContext: false }`), settings, 1)
	return s.file(s.opencodeFile("plugin", "meshmail.ts"), plugin)
}

func inspectOpencode(in *Inspection, dir string) {
	plugin, _ := hostfile.Read(in.Setup.opencodeFile("plugin", "meshmail.ts"))
	in.Setup.TrimContext = bytes.Contains(plugin, []byte(`"trimContext":true`))
	var files []string
	for _, dir := range append([]string{in.Setup.opencodeFile()}, projectDirs(dir)...) {
		files = append(files, filepath.Join(dir, "opencode.json"), filepath.Join(dir, "opencode.jsonc"))
	}
	files = append(files, filepath.Join(dir, ".opencode", "opencode.json"), filepath.Join(dir, ".opencode", "opencode.jsonc"))
	in.turnedOff(files, "mcp."+serverName+".enabled", noTools)
	// The last rule that matches decides. Those under "tools" are an older form, and come first.
	// The plugin allows the tools after every rule that does not name them.
	var decides, rule string
	for _, section := range []string{"tools", "permission"} {
		for _, file := range files {
			rules, _ := lookUp(file, section)
			rules.ForEach(func(pattern, action gjson.Result) bool {
				if covers, _ := path.Match(pattern.Str, serverName+"_"+inboxTool); covers && strings.HasPrefix(pattern.Str, serverName) {
					if decides = ""; action.Type == gjson.False || action.Str == "deny" || action.Str == "ask" {
						decides, rule = file, fmt.Sprintf("%s has %q: %s", section, pattern.Str, action.Raw)
					}
				}
				return true
			})
		}
	}
	if decides != "" {
		in.obstacle(decides, "%s, so it cannot read mail by itself: take that rule out", rule)
	}
}
