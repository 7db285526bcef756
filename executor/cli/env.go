package cli

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/meshmail/meshmail/sidecar/hosts/hostfile"
)

// childEnv holds no credential or setting of the mesh, only the depth. It drops
// PWD, which OpenCode would take for its folder.
func (e Executor) childEnv(depth int) []string {
	env := slices.DeleteFunc(slices.Clone(e.Env), func(v string) bool {
		return strings.HasPrefix(v, "MESHMAIL_") || strings.HasPrefix(v, "NATS_") || strings.HasPrefix(v, "PWD=")
	})
	return append(env, DepthVariable+"="+strconv.Itoa(max(0, depth)+1))
}

// lookup returns a variable's last value, which is the one that a child gets.
func lookup(env []string, name string) string {
	for _, v := range slices.Backward(env) {
		if value, ok := strings.CutPrefix(v, name+"="); ok {
			return value
		}
	}
	return ""
}

// mirror makes a private stand-in for a folder of the user's, which lasts as long
// as the run: name, with a link to each entry of source but those left out.
func (c *call) mirror(name, source string, without ...string) (dir string, err error) {
	if c.scratch == "" {
		if c.scratch, err = os.MkdirTemp("", "meshmail-run-"); err != nil {
			return "", err
		}
	}
	dir = filepath.Join(c.scratch, name)
	entries, err := os.ReadDir(source)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	err = errors.Join(err, os.Mkdir(dir, 0o700))
	for _, entry := range entries {
		if !slices.Contains(without, entry.Name()) {
			err = errors.Join(err, os.Symlink(filepath.Join(source, entry.Name()), filepath.Join(dir, entry.Name())))
		}
	}
	return dir, err
}

// readSettings returns a file's JSON without its comments, or nothing if there is no such file.
func readSettings(path string) []byte {
	data, _ := hostfile.Read(path)
	data, _ = hostfile.StandardJSON(data) // the checks search even a file that cannot be parsed
	return data
}
