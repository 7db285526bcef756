package hosts

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/meshmail/meshmail/sidecar/hosts/hostfile"
)

// settings edits a JSON file, comments allowed, and leaves every byte that it need not touch.
type settings struct {
	*draft
	root hujson.Value
	// connect is false when the same calls should take their values out again.
	connect bool
	unit    string
	// made has the paths of the objects that this edit added.
	made map[string]bool
	err  error
}

// editJSON plans a change to a JSON settings file. It connects no file that the host would not load.
func (s *Setup) editJSON(path string, loads dialect, change func(*settings)) error {
	return s.edit(path, func(d *draft) error {
		text, empty := d.text, []byte("{}"+d.newline)
		if blank(text) {
			d.original.Blank, text = new(string(text)), empty
		}
		root, err := hostfile.ParseJSON(text)
		if err == nil && s.Connect {
			err = loads.check(root, d.marked)
		}
		if err != nil {
			return err
		}
		doc := &settings{draft: d, root: root, connect: s.Connect, unit: "  ", made: map[string]bool{}}
		if indent := firstIndent.FindSubmatch(text); indent != nil {
			doc.unit = string(indent[1])
		}
		change(doc)
		if obj, ok := doc.root.Value.(*hujson.Object); ok && len(obj.Members) == 0 && blank(obj.AfterExtra) {
			obj.AfterExtra = hujson.Extra(d.original.Empty[""])
		}
		if d.text = doc.root.Pack(); d.original.Blank != nil && bytes.Equal(d.text, empty) {
			d.text = []byte(*d.original.Blank)
		}
		return doc.err
	})
}

var firstIndent = regexp.MustCompile(`\n([ \t]+)"`)

// server sets some fields of meshmail's entry in a table of servers, and keeps any that the user added.
func (d *settings) server(table string, fields object) {
	if !d.connect {
		d.member([]string{table, serverName}, nil)
		return
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		d.member([]string{table, serverName, name}, fields[name])
	}
}

// member sets the value at a path.
func (d *settings) member(path []string, value any) {
	d.within(&d.root, path, 0, func(obj *hujson.Object, i int) {
		switch {
		case !d.connect && i >= 0:
			d.addDifference("-", path, nil)
			removeMember(obj, i)
		case d.connect && i < 0:
			d.addDifference("+", path, value)
			d.addMember(obj, path, value)
		case d.connect:
			d.replace(&obj.Members[i].Value, path, len(path), value)
		}
	})
}

// element sets the one element that is ours in the list at a path.
func (d *settings) element(path []string, ours func(hujson.Value) bool, value any) {
	d.within(&d.root, path, 0, func(obj *hujson.Object, at int) {
		if at < 0 {
			if d.connect {
				d.addDifference("+", path, []any{value})
				d.addMember(obj, path, []any{value})
			}
			return
		}
		list, ok := obj.Members[at].Value.Value.(*hujson.Array)
		if !ok {
			d.refuse(path, "a list")
			return
		}
		switch i := slices.IndexFunc(list.Elements, ours); {
		case !d.connect && i >= 0:
			d.addDifference("-", path, nil)
			if removeElement(list, i); len(list.Elements) == 0 && d.drops(path, &list.AfterExtra) {
				removeMember(obj, at)
			}
		case d.connect && i < 0:
			d.addDifference("+", path, []any{value})
			e := d.encode(value, len(path)+1)
			e.BeforeExtra, e.AfterExtra = d.makeRoom(path, lastElement(list), &list.AfterExtra)
			list.Elements = append(list.Elements, e)
		case d.connect:
			d.replace(&list.Elements[i], path, len(path)+1, value)
		}
	})
}

// within calls do on the object that holds path's last key, and that key's index or -1.
// It makes the objects on the way when connecting, and drops those that undoing empties.
func (d *settings) within(v *hujson.Value, path []string, depth int, do func(*hujson.Object, int)) {
	obj, ok := v.Value.(*hujson.Object)
	if !ok {
		d.refuse(path[:depth], "an object")
		return
	}
	i := -1
	for at, m := range obj.Members {
		if name, _ := m.Name.Value.(hujson.Literal); name.String() == path[depth] {
			i = at // of repeated keys, hosts read the last
		}
	}
	switch {
	case depth == len(path)-1:
		do(obj, i)
		return
	case i < 0 && !d.connect:
		return
	case i < 0:
		i = len(obj.Members)
		d.addMember(obj, path[:depth+1], object{})
		d.made[strings.Join(path[:depth+1], ".")] = true
	}
	before := len(d.differences)
	d.within(&obj.Members[i].Value, path, depth+1, do)
	if inner, ok := obj.Members[i].Value.Value.(*hujson.Object); ok && len(d.differences) > before && len(inner.Members) == 0 && d.drops(path[:depth+1], &inner.AfterExtra) {
		removeMember(obj, i)
	}
}

// refuse fails a connect. When undoing, a value of the wrong kind just holds nothing of meshmail's.
func (d *settings) refuse(path []string, kind string) {
	if d.connect {
		d.err = fmt.Errorf("%s is not %s", cmp.Or(strings.Join(path, "."), "the file"), kind)
	}
}

// hookGroup sets meshmail's group of hooks at a path. Its hooks are first taken
// out of any other group, such as one to which the user has added their own.
func (d *settings) hookGroup(path []string, ours func(hujson.Value) bool, group any) {
	hooksOf := func(group hujson.Value) *hujson.Array {
		if v := group.Find("/hooks"); v != nil {
			if list, ok := v.Value.(*hujson.Array); ok {
				return list
			}
		}
		return new(hujson.Array)
	}
	allOurs := func(group hujson.Value) bool {
		return ours(group) && !slices.ContainsFunc(hooksOf(group).Elements, func(h hujson.Value) bool { return !ours(h) })
	}
	d.within(&d.root, path, 0, func(obj *hujson.Object, at int) {
		if at < 0 {
			return
		}
		groups, _ := obj.Members[at].Value.Value.(*hujson.Array)
		for i := range slices.Backward(cmp.Or(groups, new(hujson.Array)).Elements) {
			hooks := hooksOf(groups.Elements[i])
			if !allOurs(groups.Elements[i]) {
				for j := slices.IndexFunc(hooks.Elements, ours); j >= 0; j = slices.IndexFunc(hooks.Elements, ours) {
					d.addDifference("-", path, nil)
					removeElement(hooks, j)
				}
			} else if slices.ContainsFunc(groups.Elements[:i], allOurs) {
				d.addDifference("-", path, nil)
				removeElement(groups, i)
			}
		}
	})
	d.element(path, allOurs, group)
}

// matching returns a test of a value's compact JSON.
func matching(pattern string) func(hujson.Value) bool {
	re := regexp.MustCompile(pattern)
	return func(v hujson.Value) bool { return re.Match(plain(v)) }
}

func (d *settings) replace(old *hujson.Value, path []string, depth int, value any) {
	var have, want any
	fresh := d.encode(value, depth)
	if errors.Join(json.Unmarshal(plain(*old), &have), json.Unmarshal(plain(fresh), &want)) != nil || !reflect.DeepEqual(have, want) {
		d.addDifference("~", path, value)
		old.Value = fresh.Value
	}
}

func (d *settings) encode(value any, depth int) hujson.Value {
	var text bytes.Buffer
	enc := json.NewEncoder(&text)
	enc.SetEscapeHTML(false)
	enc.SetIndent(strings.Repeat(d.unit, depth), d.unit)
	err := enc.Encode(value)
	v, parseErr := hujson.Parse(bytes.ReplaceAll(bytes.TrimSpace(text.Bytes()), []byte("\n"), []byte(d.newline)))
	d.err = cmp.Or(d.err, err, parseErr)
	return v
}

// plain returns a value as compact, standard JSON.
func plain(v hujson.Value) []byte {
	v = v.Clone()
	v.Minimize()
	return v.Pack()
}

// marshal is for plain data, which always encodes.
func marshal(value any) []byte {
	data, _ := json.Marshal(value)
	return data
}

// compact returns plain data as JSON on one line.
func compact(value any) string {
	return string(plain(new(settings{draft: new(draft)}).encode(value, 0)))
}

func (d *settings) addDifference(sign string, path []string, value any) {
	line := sign + " " + strings.Join(path, ".")
	if value != nil {
		line += ": " + compact(value)
	}
	d.differences = append(d.differences, line)
}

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
