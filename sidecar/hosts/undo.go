package hosts

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/meshmail/meshmail/sidecar"
	"github.com/meshmail/meshmail/sidecar/hosts/hostfile"
)

const undoVersion = 1

// undoRecord is what disconnect cannot tell from a host's files, such as whether
// an empty list was the user's. It is kept in the home, and holds none of their values.
// Without it disconnect still takes meshmail's entries out, and drops what that empties.
type undoRecord struct {
	Version int                  `json:"version"`
	Files   map[string]*original `json:"files,omitempty"`
	// Dirs are the folders that connect made.
	Dirs []string `json:"dirs,omitempty"`
}

// original is how a file was before the first connect.
type original struct {
	Absent bool `json:"absent,omitempty"`
	// Blank is the text of a JSON file that held no value.
	Blank *string `json:"blank,omitempty"`
	// Empty has the white space in each JSON object or list that was empty, by its path.
	Empty map[string]string `json:"empty,omitempty"`
	// Allowed says that the user had allowed meshmail's tools already.
	Allowed bool `json:"allowed,omitempty"`
	// Added is the text that went into a YAML file, and Replaced the null whose place it took.
	Added    string `json:"added,omitempty"`
	Replaced string `json:"replaced,omitempty"`
}

func undoFile(home sidecar.Home, host string) string { return home.Path("connected", host+".json") }

// registeredHome returns the home that the host uses so far, which need not be this command's.
func (s *Setup) registeredHome() sidecar.Home {
	if len(s.registered) >= 4 && s.registered[2] == "--home" {
		return sidecar.Home(s.registered[3])
	}
	return s.Home
}

func (s *Setup) loadUndo(host string) error {
	path := undoFile(s.registeredHome(), host)
	if text, _ := hostfile.Read(path); json.Unmarshal(text, &s.undo) != nil {
		s.undo = undoRecord{}
	}
	if s.undo.Version > undoVersion {
		return fmt.Errorf("%s was written by a newer meshmail: upgrade this one", path)
	}
	return nil
}

// original returns the record of a file. It starts afresh if meshmail's entries were taken out by hand.
func (s *Setup) original(path string, text []byte) *original {
	if s.undo.Files == nil {
		s.undo.Files = map[string]*original{}
	}
	if s.undo.Files[path] == nil || s.Connect && !bytes.Contains(text, []byte(serverName)) && !bytes.Contains(text, []byte(" --home ")) {
		s.undo.Files[path] = &original{Absent: text == nil}
	}
	return s.undo.Files[path]
}

// undoChanges saves the record in this command's home, or removes it when undoing.
func (s *Setup) undoChanges(host string) (changes []change) {
	contents := map[string][]byte{undoFile(s.registeredHome(), host): nil}
	if s.Connect {
		maps.DeleteFunc(s.undo.Files, func(_ string, o *original) bool { return o == nil || reflect.ValueOf(*o).IsZero() })
		for _, c := range s.changes {
			s.undo.Dirs = append(s.undo.Dirs, missingDirs(c.path)...)
		}
		s.undo.Version, s.undo.Dirs = undoVersion, slices.Compact(slices.Sorted(slices.Values(s.undo.Dirs)))
		contents[undoFile(s.Home, host)] = marshal(s.undo)
	}
	for path, content := range contents {
		if old, _ := hostfile.Read(path); !same(old, content) {
			changes = append(changes, change{path: path, before: old, after: content})
		}
	}
	return changes
}
