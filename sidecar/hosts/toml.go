package hosts

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// tomlEntry is a table's header, or a key with its value.
type tomlEntry struct {
	// key is the whole path, and names has where its last parts are written.
	key   []string
	names []unstable.Range
	// start and end take in whole lines, except inside an inline table.
	start, end     int
	header, inline bool
	// brace is the offset just inside the value, if that is an inline table.
	brace int
}

func (e tomlEntry) under(key []string) bool {
	return len(e.key) >= len(key) && slices.Equal(e.key[:len(key)], key)
}

// tomlEntries lists the entries of a valid file, in order.
func tomlEntries(text []byte) (entries []tomlEntry) {
	var add func(n *unstable.Node, parent []string, inline bool) []string
	add = func(n *unstable.Node, parent []string, inline bool) []string {
		e := tomlEntry{key: slices.Clone(parent), header: n.Kind != unstable.KeyValue, inline: inline}
		for part := n.Key(); part.Next(); {
			e.key, e.names = append(e.key, string(part.Node().Data)), append(e.names, part.Node().Raw)
		}
		e.start, e.end = int(e.names[0].Offset), int(e.names[0].Offset)
		if !e.header {
			e.end = int(n.Raw.Offset + n.Raw.Length)
		}
		if !inline {
			e.start, e.end = bytes.LastIndexByte(text[:e.start], '\n')+1, e.end+bytes.IndexByte(text[e.end:], '\n')+1
		}
		if e.header || n.Value().Kind != unstable.InlineTable {
			entries = append(entries, e)
			return e.key
		}
		e.brace = int(n.Value().Raw.Offset) + 1
		entries = append(entries, e)
		for child := n.Value().Children(); child.Next(); {
			add(child.Node(), e.key, true)
		}
		return e.key
	}
	var p unstable.Parser
	var table []string
	for p.Reset(text); p.NextExpression(); {
		if n := p.Expression(); n.Kind == unstable.KeyValue {
			add(n, table, false)
		} else {
			table = add(n, nil, false)
		}
	}
	return entries
}

// parseTOML's error has a place and no text from the file, which may be a secret.
func parseTOML(text []byte) (object, error) {
	all := object{}
	err := toml.Unmarshal(text, &all)
	if place, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := place.Position()
		err = fmt.Errorf("it is not valid TOML at line %d, column %d", line, column)
	}
	return all, err
}

// tomlTable returns the table at a key, or nil.
func tomlTable(all object, key ...string) object {
	for _, part := range key {
		all, _ = all[part].(object)
	}
	return all
}

func (d *draft) splice(start, end int, text string) {
	d.text = slices.Concat(d.text[:start], []byte(text), d.text[end:])
}

// cutListed removes text[start:end] from a list on one line, with the comma that parts it from a neighbour.
func (d *draft) cutListed(start, end int) {
	if rest, ok := bytes.CutPrefix(bytes.TrimLeft(d.text[end:], " \t"), []byte(",")); ok {
		end = len(d.text) - len(bytes.TrimPrefix(rest, []byte(" ")))
	} else if head, ok := bytes.CutSuffix(bytes.TrimRight(d.text[:start], " \t"), []byte(",")); ok {
		start = len(head)
	}
	d.splice(start, end, "")
}

// removeTOML takes out all that is under a key, and the blank line above each header. Lines of comment stay.
func (d *draft) removeTOML(key ...string) {
	for _, e := range slices.Backward(tomlEntries(d.text)) {
		switch {
		case !e.under(key), e.inline && len(e.key)-len(e.names) >= len(key): // that goes with its inline table
		case e.inline:
			d.cutListed(e.start, e.end)
		case e.header && bytes.HasSuffix(append([]byte("\n"), d.text[:e.start]...), []byte("\n"+d.newline)):
			d.splice(e.start-len(d.newline), e.end, "")
		default:
			d.splice(e.start, e.end, "")
		}
	}
}

// setTOML gives some keys of the table parent.name their values, and keeps its other keys.
func (d *draft) setTOML(all object, parent, name string, values object) error {
	table := object{}
	maps.Copy(table, tomlTable(all, parent, name))
	if maps.Copy(table, values); reflect.DeepEqual(table, tomlTable(all, parent, name)) {
		return nil
	}
	d.removeTOML(parent, name)
	entries := tomlEntries(d.text)
	inline := slices.IndexFunc(entries, func(e tomlEntry) bool { return e.brace > 0 && slices.Equal(e.key, []string{parent}) })
	if inline >= 0 {
		table = object{name: table}
	}
	var body strings.Builder
	if err := toml.NewEncoder(&body).SetTablesInline(true).Encode(table); err != nil {
		return err
	}
	if inline >= 0 {
		entry := strings.TrimSpace(body.String())
		if inline+1 < len(entries) && entries[inline+1].inline {
			entry += ", "
		}
		d.splice(entries[inline].brace, entries[inline].brace, entry)
		return nil
	}
	if len(d.text) > 0 {
		d.text = append(d.text, d.newline...)
	}
	d.text = append(d.text, strings.ReplaceAll("["+parent+"."+name+"]\n"+body.String(), "\n", d.newline)...)
	return nil
}

// renameTOML gives new names to keys of the table at parent.
func (d *draft) renameTOML(parent []string, names map[string]string) {
	for _, e := range slices.Backward(tomlEntries(d.text)) {
		at := len(parent) - (len(e.key) - len(e.names))
		if !e.under(parent) || at < 0 || at >= len(e.names) {
			continue
		}
		if name, ok := names[e.key[len(parent)]]; ok {
			d.splice(int(e.names[at].Offset), int(e.names[at].Offset+e.names[at].Length), compact(name)) // JSON's escapes are TOML's too
		}
	}
}
