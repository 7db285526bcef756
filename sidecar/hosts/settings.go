package hosts

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// settings edits a JSON file, comments allowed, and leaves every byte that it need not touch.
type settings struct {
	root hujson.Value
	// connect is false when the same calls should take their values out again.
	connect       bool
	newline, unit string
	differences   []string
	err           error
}

// editJSON adds a step that changes a JSON settings file.
func (s *Setup) editJSON(path string, change func(*settings)) error {
	return s.edit(path, func(old []byte) ([]byte, []string, error) {
		if len(bytes.TrimSpace(old)) == 0 {
			old = []byte("{}\n")
		}
		if !bytes.HasSuffix(old, []byte("\n")) {
			old = append(old, '\n') // which a last comment needs
		}
		root, err := hujson.Parse(old)
		if err != nil {
			return nil, nil, err
		}
		doc := &settings{root: root, connect: s.Connect, newline: "\n", unit: "  "}
		if bytes.Contains(old, []byte("\r\n")) {
			doc.newline = "\r\n"
		}
		if indent := firstIndent.FindSubmatch(old); indent != nil {
			doc.unit = string(indent[1])
		}
		change(doc)
		return doc.root.Pack(), doc.differences, doc.err
	})
}

var firstIndent = regexp.MustCompile(`\n([ \t]+)"`)

// member sets the value at a path.
func (d *settings) member(path []string, value any) {
	d.within(&d.root, path, 0, func(obj *hujson.Object, i int) {
		switch last := len(path) - 1; {
		case !d.connect && i >= 0:
			d.note("-", path, nil)
			removeMember(obj, i)
		case d.connect && i < 0:
			d.note("+", path, value)
			d.addMember(obj, last, path[last], value)
		case d.connect:
			d.replace(&obj.Members[i].Value, path, len(path), value)
		}
	})
}

// element sets the one element that is ours in the list at a path.
func (d *settings) element(path []string, ours func(hujson.Value) bool, value any) {
	d.within(&d.root, path, 0, func(obj *hujson.Object, at int) {
		if last := len(path) - 1; at < 0 {
			if d.connect {
				d.note("+", path, value)
				d.addMember(obj, last, path[last], []any{value})
			}
			return
		}
		list, ok := obj.Members[at].Value.Value.(*hujson.Array)
		if !ok {
			d.err = fmt.Errorf("%s is not a list", strings.Join(path, "."))
			return
		}
		switch i := slices.IndexFunc(list.Elements, ours); {
		case !d.connect && i >= 0:
			d.note("-", path, nil)
			if removeElement(list, i); len(list.Elements) == 0 && blank(list.AfterExtra) {
				removeMember(obj, at)
			}
		case d.connect && i < 0:
			d.note("+", path, value)
			e := d.encode(value, len(path)+1)
			e.BeforeExtra = d.makeRoom(&list.AfterExtra, len(path))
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
		d.err = fmt.Errorf("%s is not an object", cmp.Or(strings.Join(path[:depth], "."), "the file"))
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
		d.addMember(obj, depth, path[depth], object{})
	}
	before := len(d.differences)
	d.within(&obj.Members[i].Value, path, depth+1, do)
	if inner, ok := obj.Members[i].Value.Value.(*hujson.Object); ok && len(d.differences) > before && len(inner.Members) == 0 && blank(inner.AfterExtra) {
		removeMember(obj, i)
	}
}

func (d *settings) addMember(obj *hujson.Object, depth int, name string, value any) {
	m := hujson.ObjectMember{Name: hujson.Value{Value: hujson.String(name)}, Value: d.encode(value, depth+1)}
	m.Name.BeforeExtra, m.Value.BeforeExtra = d.makeRoom(&obj.AfterExtra, depth), hujson.Extra(" ")
	obj.Members = append(obj.Members, m)
}

func removeMember(obj *hujson.Object, i int) {
	next := &obj.AfterExtra
	if i+1 < len(obj.Members) {
		next = &obj.Members[i+1].Name.BeforeExtra
	}
	keepComments(obj.Members[i].Name.BeforeExtra, next)
	obj.Members = slices.Delete(obj.Members, i, i+1)
}

func removeElement(list *hujson.Array, i int) {
	next := &list.AfterExtra
	if i+1 < len(list.Elements) {
		next = &list.Elements[i+1].BeforeExtra
	}
	keepComments(list.Elements[i].BeforeExtra, next)
	list.Elements = slices.Delete(list.Elements, i, i+1)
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
					d.note("-", path, nil)
					removeElement(hooks, j)
				}
			} else if slices.ContainsFunc(groups.Elements[:i], allOurs) {
				d.note("-", path, nil)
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

// makeRoom returns what goes before a new last entry: the comments that closed its container, and a new line.
func (d *settings) makeRoom(closing *hujson.Extra, depth int) hujson.Extra {
	comments := strings.TrimRight(string(*closing), " \t\r\n")
	*closing = hujson.Extra(d.newline + strings.Repeat(d.unit, depth))
	return hujson.Extra(comments + string(*closing) + d.unit)
}

// keepComments moves the comments from before a removed entry to what follows it.
func keepComments(from hujson.Extra, to *hujson.Extra) {
	if blank(from) {
		return
	}
	if bytes.HasPrefix(bytes.TrimLeft(*to, "\r"), []byte("\n")) {
		from = bytes.TrimRight(from, " \t\r\n")
	}
	*to = slices.Concat(from, *to)
}

func blank(e hujson.Extra) bool { return len(bytes.TrimSpace(e)) == 0 }

func (d *settings) replace(old *hujson.Value, path []string, depth int, value any) {
	var have, want any
	fresh := d.encode(value, depth)
	if errors.Join(json.Unmarshal(plain(*old), &have), json.Unmarshal(plain(fresh), &want)) != nil || !reflect.DeepEqual(have, want) {
		d.note("~", path, value)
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

func (d *settings) note(sign string, path []string, value any) {
	line := sign + " " + strings.Join(path, ".")
	if value != nil {
		line += ": " + string(plain(d.encode(value, 0)))
	}
	d.differences = append(d.differences, line)
}
