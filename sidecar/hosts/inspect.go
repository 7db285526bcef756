package hosts

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
	"github.com/tidwall/gjson"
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

// Inspect reads the files of one of Names, for a window in the current folder. It runs and changes nothing.
func Inspect(host string) (in Inspection, err error) {
	s, d := &in.Setup, descriptors[host]
	if s.userHome, err = os.UserHomeDir(); err != nil {
		return in, err
	}
	_, missing := exec.LookPath(host)
	in.Installed, s.Program = missing == nil, serverName
	if s.registered, err = s.serverCommand(d); err != nil {
		return in, err
	}
	if s.registered == nil {
		left, err := s.wanting(d)
		if len(left) > 0 {
			in.Faults = []string{"it has meshmail's hooks or plugin, but its tools are not registered"}
		}
		return in, err
	}
	s.Connect, s.Program, s.Home = true, s.registered[0], s.registeredHome()
	if s.Home != "" {
		s.Flags = s.registered[4:]
	}
	if _, err := exec.LookPath(s.Program); err != nil {
		in.Faults = []string{"it runs " + s.Program + ", which is gone"}
	}
	if d.inspect != nil {
		dir, _ := os.Getwd()
		d.inspect(&in, dir)
	}
	wanting, err := s.wanting(d)
	if len(wanting) > 0 {
		in.Faults = append(in.Faults, "what wakes it or tells it of mail is missing or out of date in "+wanting[0].path)
	}
	return in, err
}

// wanting returns the changes that a run would make.
func (s *Setup) wanting(d descriptor) ([]change, error) {
	dry := *s
	err := d.plan(&dry)
	return dry.changes, err
}

// serverCommand returns the command with which a host starts its sidecar, if it has one.
func (s *Setup) serverCommand(d descriptor) (argv []string, err error) {
	for _, place := range d.servers(s) {
		server, err := lookUp(place.file, place.path)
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
	text, err := readFile(file)
	if text = bytes.TrimPrefix(text, []byte(byteOrderMark)); blank(text) {
		return gjson.Result{}, err
	}
	if filepath.Ext(file) == ".toml" {
		var all object
		all, err = parseTOML(text)
		top, _, _ := strings.Cut(path, ".")
		text, _ = json.Marshal(object{top: all[top]})
	} else {
		var root hujson.Value
		if root, err = parseJSON(append(text, '\n')); err == nil {
			text = plain(root)
		}
	}
	if err != nil {
		return gjson.Result{}, fmt.Errorf("%s cannot be read: %w", file, err)
	}
	return gjson.GetBytes(text, path), nil
}
