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

	"al.essio.dev/pkg/shellescape"
	"github.com/tidwall/gjson"

	"github.com/meshmail/meshmail/sidecar/hosts/hostfile"
)

// Inspection is what a host's own files say of its link to meshmail.
type Inspection struct {
	Installed bool
	// Setup is what it was connected with. Its Connect is false if it is not.
	Setup Setup
	// Faults are what connecting again mends.
	Faults []string
	// Obstacles are the user's own settings that keep it from being woken or from reading mail.
	Obstacles []Obstacle
	// ShellLimits keep only an agent's meshmail commands from the mesh. Its tools and hooks work.
	ShellLimits []Obstacle
}

// Obstacle says what is in the way, and has the shell command with which the user clears it.
type Obstacle struct {
	Text, Mend string
	// Expected says that it follows every first connect, whose advice covers it.
	Expected bool
}

func (in *Inspection) obstacle(file, format string, args ...any) {
	in.Obstacles = append(in.Obstacles, Obstacle{Text: fmt.Sprintf(format, args...), Mend: editCommand(file)})
}

func editCommand(file string) string { return "${EDITOR:-vi} " + shellescape.Quote(file) }

// sandboxedShell reports a sandbox that holds an agent's shell commands alone.
func (in *Inspection) sandboxedShell(file, allow string) {
	text := "its sandbox keeps meshmail commands in an agent's shell from the mesh, though not its tools or hooks. To allow them, " + allow
	in.ShellLimits = append(in.ShellLimits, Obstacle{Text: text, Mend: editCommand(file)})
}

// turnedOff reports a switch that is false in the last of the files that sets it.
func (in *Inspection) turnedOff(files []string, path, effect string) {
	if file, value := lastSet(files, path); value.Type == gjson.False {
		in.obstacle(file, "%s is false, so %s: take that setting out", path, effect)
	}
}

const (
	noHooks = "no hook tells it of mail"
	noTools = "it has no tools to read mail with"
	// inboxTool is the tool without which a woken agent can do nothing.
	inboxTool = "mesh_inbox"
)

// lastSet returns a setting from the last file that has it. A file that cannot be read sets nothing.
func lastSet(files []string, path string) (string, gjson.Result) {
	for _, file := range slices.Backward(files) {
		if value, _ := lookUp(file, path); value.Exists() {
			return file, value
		}
	}
	return "", gjson.Result{}
}

func lists(list gjson.Result, name string) bool {
	return slices.ContainsFunc(list.Array(), func(item gjson.Result) bool { return item.Str == name })
}

// projectDirs returns the folders from the top of dir's repository down to dir, or dir alone if it is in none.
func projectDirs(dir string) (dirs []string) {
	for at := dir; at != filepath.Dir(at); at = filepath.Dir(at) {
		dirs = slices.Insert(dirs, 0, at)
		if _, err := os.Stat(filepath.Join(at, ".git")); err == nil {
			return dirs
		}
	}
	return []string{dir}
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
		left, err := s.pendingChanges(d)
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
	pending, err := s.pendingChanges(d)
	if len(pending) > 0 {
		in.Faults = append(in.Faults, "what wakes it or tells it of mail is missing or out of date in "+pending[0].path)
	}
	return in, err
}

// pendingChanges returns the changes that a run would make.
func (s *Setup) pendingChanges(d descriptor) ([]change, error) {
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
	text, err := hostfile.Read(file)
	if text = bytes.TrimPrefix(text, []byte(byteOrderMark)); blank(text) {
		return gjson.Result{}, err
	}
	if filepath.Ext(file) == ".toml" {
		var all object
		all, err = parseTOML(text)
		top, _, _ := strings.Cut(path, ".")
		if text = nil; all[top] != nil {
			text, _ = json.Marshal(object{top: all[top]})
		}
	} else {
		text, err = hostfile.StandardJSON(text)
	}
	if err != nil {
		return gjson.Result{}, fmt.Errorf("%s cannot be read: %w", file, err)
	}
	return gjson.GetBytes(text, path), nil
}
