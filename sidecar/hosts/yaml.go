package hosts

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// yamlList is a list of names in a YAML file, two keys deep.
type yamlList struct{ section, key string }

// read reports whether meshmail is in the list, and returns all else that the file says.
func (l yamlList) read(text []byte) (listed bool, rest object, err error) {
	rest = object{}
	if yaml.Unmarshal(text, &rest) != nil {
		return false, nil, errors.New("it is not a valid YAML mapping") // the parser's error may quote a secret
	}
	if rest == nil {
		rest = object{}
	}
	section, _ := rest[l.section].(object)
	if names, ok := section[l.key].([]any); ok || section[l.key] == nil {
		listed = slices.Contains(names, any(serverName))
		if names = slices.DeleteFunc(names, func(name any) bool { return name == serverName }); len(names) > 0 {
			section[l.key] = names
		} else {
			delete(section, l.key)
		}
	}
	if rest[l.section] == nil || section != nil && len(section) == 0 {
		delete(rest, l.section)
	}
	return listed, rest, nil
}

// set puts meshmail in the list or takes it out. YAML has many forms, so an
// edit counts only if the file then reads the same in every other respect.
func (l yamlList) set(d *draft, want bool) error {
	listed, rest, err := l.read(d.text)
	if err != nil || listed == want {
		return err
	}
	right := func(text []byte) bool {
		listed, after, err := l.read(text)
		return err == nil && listed == want && reflect.DeepEqual(after, rest)
	}
	undone := bytes.Replace(d.text, []byte(d.original.Added), []byte(d.original.Replaced), 1)
	sign, verb := "-", "take meshmail out of"
	switch {
	case want:
		sign, verb = "+", "add meshmail to"
		l.add(d)
	case right(undone):
		d.text = undone
	default:
		l.remove(d)
	}
	if !right(d.text) {
		return fmt.Errorf("its form is one that cannot be edited safely: %s %s.%s yourself, and try again", verb, l.section, l.key)
	}
	d.differences = append(d.differences, fmt.Sprintf("%s %s.%s: %s", sign, l.section, l.key, serverName))
	return nil
}

// find returns the deepest key and value on the way to the list, and the keys that are missing below it.
func (l yamlList) find(text []byte) (key, value *yaml.Node, missing []string) {
	var doc yaml.Node
	value, missing = new(yaml.Node), []string{l.section, l.key}
	if yaml.Unmarshal(text, &doc) == nil && len(doc.Content) > 0 {
		value = doc.Content[0]
	}
	for i := 0; len(missing) > 0 && value.Kind == yaml.MappingNode && i < len(value.Content); i += 2 {
		if value.Content[i].Value == missing[0] {
			key, value, missing, i = value.Content[i], value.Content[i+1], missing[1:], -2
		}
	}
	return key, value, missing
}

// offset returns where a line and a column, both counted from 1, are in the text.
func (d *draft) offset(line, column int) int {
	lines := bytes.SplitAfterN(d.text, []byte("\n"), line)
	rest := lines[len(lines)-1]
	letters := bytes.Runes(rest)
	return len(d.text) - len(rest) + len(string(letters[:min(column-1, len(letters))]))
}

func (l yamlList) add(d *draft) {
	key, value, missing := l.find(d.text)
	flow := "[" + serverName + "]"
	for _, name := range slices.Backward(missing) {
		flow = "{" + name + ": " + flow + "}"
	}
	at, added, replaced := len(d.text), "", ""
	switch {
	case value.Style&yaml.FlowStyle != 0:
		at, added = d.offset(value.Line, value.Column)+1, flow[1:len(flow)-1]
		if len(value.Content) > 0 {
			added += ", "
		}
	case value.Tag == "!!null" && value.Value != "":
		at, added, replaced = d.offset(value.Line, value.Column), flow, value.Value
	default:
		indent := 0
		if key != nil {
			at, indent = d.offset(key.Line+1, 1), key.Column+1
		} else if d.unended && len(value.Content) > 0 {
			at = d.offset(value.Line, 1) // ending the last line could change a block of text
		}
		if len(value.Content) > 0 {
			indent = value.Column - 1
		}
		for _, name := range missing {
			added += strings.Repeat(" ", indent) + name + ":" + d.newline
			indent += 2
		}
		added += strings.Repeat(" ", indent) + "- " + serverName + d.newline
	}
	d.splice(at, at+len(replaced), added)
	d.original.Added, d.original.Replaced = added, replaced
}

func (l yamlList) remove(d *draft) {
	_, list, _ := l.find(d.text)
	for _, item := range slices.Backward(list.Content) {
		start, length := d.offset(item.Line, item.Column), len(serverName)
		if item.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0 {
			length += len(`""`)
		}
		switch {
		case item.Value != serverName:
		case list.Style&yaml.FlowStyle != 0:
			d.cutListed(start, start+length)
		default:
			d.splice(d.offset(item.Line, 1), d.offset(item.Line+1, 1), "")
		}
	}
}
