// Package hostfile reads the settings files of agent hosts, for both set-up and runs of
// their CLIs. It links no NATS. [Read] a file, and make [StandardJSON] of its text.
package hostfile

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"

	"github.com/tailscale/hujson"
)

// Read returns nil for a file that does not exist. It refuses a device or a pipe, which reading could wait on and writing would replace.
func Read(path string) ([]byte, error) {
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return os.ReadFile(path)
}

var syntaxPlace = regexp.MustCompile(`line \d+, column \d+`)

// ParseJSON accepts comments and trailing commas. Its error has a place and no text from the file, which may be a secret.
func ParseJSON(text []byte) (hujson.Value, error) {
	root, err := hujson.Parse(text)
	if err != nil {
		err = errors.New("it is not valid JSON at " + syntaxPlace.FindString(err.Error()))
	}
	return root, err
}

// StandardJSON returns text as compact JSON, without comments or a byte-order mark.
// Text that cannot be parsed comes back with the error.
func StandardJSON(text []byte) ([]byte, error) {
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	root, err := ParseJSON(append(text, '\n')) // which ends a comment on the last line
	if err != nil {
		return text, err
	}
	root.Minimize()
	return root.Pack(), nil
}
