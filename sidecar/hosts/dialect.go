package hosts

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/tailscale/hujson"
)

// dialect is what a host accepts in a file beyond standard JSON.
type dialect struct{ comments, trailingCommas, byteOrderMark bool }

// check fails for a file that the host will not load.
func (d dialect) check(root hujson.Value, marked bool) error {
	var comma bool
	for v := range root.All() {
		var last *hujson.Value
		switch inner := v.Value.(type) {
		case *hujson.Object:
			last = lastMember(inner)
		case *hujson.Array:
			last = lastElement(inner)
		}
		comma = comma || last != nil && last.AfterExtra != nil
	}
	var found string
	switch {
	case marked && !d.byteOrderMark:
		found = "a byte-order mark"
	case comma && !d.trailingCommas:
		found = "a comma before a closing bracket"
	case !d.comments && !comma && !root.IsStandard():
		found = "a comment"
	default:
		return nil
	}
	return fmt.Errorf("the host will not load it, since it has %s", found)
}

var syntaxPlace = regexp.MustCompile(`line \d+, column \d+`)

// parseJSON's error has a place and no text from the file, which may be a secret.
func parseJSON(text []byte) (hujson.Value, error) {
	root, err := hujson.Parse(text)
	if err != nil {
		err = errors.New("it is not valid JSON at " + syntaxPlace.FindString(err.Error()))
	}
	return root, err
}
