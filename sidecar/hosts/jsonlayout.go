package hosts

import (
	"bytes"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// Removing a JSON entry is the exact reverse of adding it, down to commas and white space.
// In hujson, a last value has a trailing comma if its AfterExtra is not nil.

func (d *settings) addMember(obj *hujson.Object, path []string, value any) {
	last := len(path) - 1
	m := hujson.ObjectMember{Name: hujson.Value{Value: hujson.String(path[last])}, Value: d.encode(value, len(path))}
	m.Name.BeforeExtra, m.Value.AfterExtra = d.makeRoom(path[:last], lastMember(obj), &obj.AfterExtra)
	m.Value.BeforeExtra = hujson.Extra(" ")
	obj.Members = append(obj.Members, m)
}

// makeRoom returns what goes before and after a new last entry of the container at path.
// Comments that closed the container stay with the entry that they followed.
func (d *settings) makeRoom(path []string, last *hujson.Value, closing *hujson.Extra) (before, after hujson.Extra) {
	line := d.newline + strings.Repeat(d.unit, len(path))
	if key := strings.Join(path, "."); last == nil && blank(*closing) {
		if !d.made[key] {
			if d.original.Empty == nil {
				d.original.Empty = map[string]string{}
			}
			d.original.Empty[key] = string(*closing)
		}
		*closing = hujson.Extra(line)
	}
	if last != nil && last.AfterExtra != nil {
		after = hujson.Extra{}
	}
	end := len(bytes.TrimRight(*closing, " \t\r\n"))
	end += max(0, bytes.IndexAny((*closing)[end:], "\r\n"))
	before, *closing = hujson.Extra(string((*closing)[:end])+line+d.unit), (*closing)[end:]
	return before, after
}

// drops reports whether a container that was just emptied should go. One that was the user's gets its white space back.
func (d *settings) drops(path []string, inside *hujson.Extra) bool {
	space, theirs := d.original.Empty[strings.Join(path, ".")]
	if theirs && blank(*inside) {
		*inside = hujson.Extra(space)
	}
	return !theirs && blank(*inside)
}

func removeMember(obj *hujson.Object, i int) {
	m := obj.Members[i]
	if obj.Members = slices.Delete(obj.Members, i, i+1); i < len(obj.Members) {
		keepComments(m.Name.BeforeExtra, &obj.Members[i].Name.BeforeExtra)
		return
	}
	closeAfter(lastMember(obj), m.Name.BeforeExtra, m.Value.AfterExtra != nil, &obj.AfterExtra)
}

func removeElement(list *hujson.Array, i int) {
	e := list.Elements[i]
	if list.Elements = slices.Delete(list.Elements, i, i+1); i < len(list.Elements) {
		keepComments(e.BeforeExtra, &list.Elements[i].BeforeExtra)
		return
	}
	closeAfter(lastElement(list), e.BeforeExtra, e.AfterExtra != nil, &list.AfterExtra)
}

// closeAfter makes last end its container, with a comma only if the removed entry had one.
func closeAfter(last *hujson.Value, beforeRemoved hujson.Extra, comma bool, closing *hujson.Extra) {
	keepComments(beforeRemoved, closing)
	switch {
	case last == nil:
	case comma:
		last.AfterExtra = append(hujson.Extra{}, last.AfterExtra...)
	default:
		*closing, last.AfterExtra = slices.Concat(last.AfterExtra, *closing), nil
	}
}

// keepComments moves what stood before a removed entry's line to what follows the entry.
func keepComments(from hujson.Extra, to *hujson.Extra) {
	head, ownLine := bytes.CutSuffix(bytes.TrimRight(from, " \t"), []byte("\n"))
	head = bytes.TrimSuffix(head, []byte("\r"))
	// A line comment needs the end of its line.
	if _, err := hujson.Parse(slices.Concat(head, *to, []byte("0"))); err != nil {
		head = from
	} else if !ownLine && blank(head) {
		head = nil
	}
	*to = slices.Concat(head, *to)
}

func lastMember(obj *hujson.Object) *hujson.Value {
	if len(obj.Members) == 0 {
		return nil
	}
	return &obj.Members[len(obj.Members)-1].Value
}

func lastElement(list *hujson.Array) *hujson.Value {
	if len(list.Elements) == 0 {
		return nil
	}
	return &list.Elements[len(list.Elements)-1]
}

func blank(text []byte) bool { return len(bytes.TrimSpace(text)) == 0 }
