package hosts

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/pelletier/go-toml/v2"
	"github.com/tailscale/hujson"
	"github.com/tidwall/gjson"

	"github.com/meshmail/meshmail/sidecar"
)

// Inspection is what a host's own files say of its link to meshmail.
type Inspection struct {
	Installed bool
	// Setup is what it was connected with. Its Connect is false if it is not.
	Setup Setup
	// Faults are what connecting again mends. Silencer, if set, is a file whose settings turn all hooks off.
	Faults   []string
	Silencer string
}

// Inspect reads the files of one of Names. It runs and changes nothing.
func Inspect(host string) (in Inspection, err error) {
	s := &in.Setup
	if s.userHome, err = os.UserHomeDir(); err != nil {
		return in, err
	}
	_, missing := exec.LookPath(host)
	in.Installed, s.Program, s.dry = missing == nil, serverName, true
	argv, err := s.registered(host)
	if err != nil {
		return in, err
	}
	if len(argv) == 0 {
		left, err := s.wanting(host)
		if len(left) > 0 {
			in.Faults = []string{"it has meshmail's hooks or plugin, but its tools are not registered"}
		}
		return in, err
	}
	s.Connect, s.Program = true, argv[0]
	if len(argv) >= 4 && argv[2] == "--home" {
		s.Home, s.Flags = sidecar.Home(argv[3]), argv[4:]
	}
	if _, err := exec.LookPath(s.Program); err != nil {
		in.Faults = []string{"it runs " + s.Program + ", which is gone"}
	}
	switch host {
	case "opencode":
		plugin, _ := os.ReadFile(s.opencodeFile("plugin", "meshmail.ts"))
		s.TrimContext = bytes.Contains(plugin, []byte(`"trimContext":true`))
	case "claude":
		if off, _ := lookUp(s.claudeSettings(), "disableAllHooks"); off.Bool() {
			in.Silencer = s.claudeSettings()
		}
	}
	wanting, err := s.wanting(host)
	if len(wanting) > 0 {
		in.Faults = append(in.Faults, "what wakes it or tells it of mail is missing or out of date in "+wanting[0])
	}
	return in, err
}

// wanting returns the files that a run would change.
func (s *Setup) wanting(host string) ([]string, error) {
	dry := *s
	err := recipes[host](&dry)
	return dry.changes, err
}

// registered returns the command with which a host starts its sidecar, if it has one.
func (s *Setup) registered(host string) (argv []string, err error) {
	places := map[string][][2]string{
		"claude":   {{filepath.Join(s.dir("CLAUDE_CONFIG_DIR"), ".claude.json"), "mcpServers." + serverName}},
		"codex":    {{s.codexFile("config.toml"), "mcp_servers." + serverName}},
		"gemini":   {{s.geminiSettings(), "mcpServers." + serverName}},
		"opencode": {{s.opencodeFile("opencode.jsonc"), "mcp." + serverName}, {s.opencodeFile("opencode.json"), "mcp." + serverName}},
		"hermes":   {{s.hermesFile("plugins", serverName, "settings.json"), "@this"}},
	}
	for _, place := range places[host] {
		server, err := lookUp(place[0], place[1])
		for _, word := range slices.Concat(server.Get("command").Array(), server.Get("args").Array()) {
			argv = append(argv, word.String())
		}
		if err != nil || argv != nil {
			return argv, err
		}
	}
	return nil, nil
}

// lookUp returns the value at a path in a settings file, which may be absent.
func lookUp(file, path string) (gjson.Result, error) {
	text, err := os.ReadFile(file)
	if text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff"))); errors.Is(err, fs.ErrNotExist) || err == nil && len(text) == 0 {
		return gjson.Result{}, nil
	}
	var syntax error
	if filepath.Ext(file) == ".toml" {
		var all map[string]any
		syntax = toml.Unmarshal(text, &all)
		text, _ = json.Marshal(all)
	} else {
		text, syntax = hujson.Standardize(append(text, '\n'))
	}
	if err = cmp.Or(err, syntax); err != nil {
		return gjson.Result{}, fmt.Errorf("%s cannot be read: %w", file, err)
	}
	return gjson.GetBytes(text, path), nil
}
