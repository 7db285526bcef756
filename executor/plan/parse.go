// Package plan reads a graph of work from YAML, checks it and runs it. Each node's
// result is saved, so that a run can be resumed. step.go lists the kinds of node.
//
//	p, err := plan.Load(ctx, text)
//	report, err := plan.Run(ctx, p, cfg)
package plan

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/meshmail/meshmail/mesh/message"
)

// The kinds of node. The last two are tools.
const (
	Agent   = "agent"
	Anycast = "anycast"
	Write   = "fs.write"
	Execute = "code.execute"
)

// Limits on a plan's file.
const (
	MaxBytes = 8 << 20
	// maxValues bounds what aliases may expand to.
	maxValues = 1_000_000
	maxDepth  = 64
)

// Plan is a checked graph.
type Plan struct {
	Objective string
	// Nodes is in graph order: each after those that it needs, and otherwise as written.
	Nodes []*Node
}

// Node is one step.
type Node struct {
	ID string
	// Kind is Agent, Anycast or a tool's name, and Input its arguments.
	Kind  string
	Input json.RawMessage
	Needs []*Node
	// Delivers says that the input holds the deliverable.
	Delivers bool

	line, kindLine int
	keys           []word // of the input
	needs, refers  []word
}

// word is a string with its line.
type word struct {
	text string
	line int
}

type parser struct {
	faults []error
	values int
}

func (p *parser) fault(line int, format string, args ...any) {
	if len(p.faults) < 20 {
		p.faults = append(p.faults, message.Invalid.Errorf("line %d: %s", line, fmt.Sprintf(format, args...)))
	}
}

// Load reads and checks a plan. Every fault has its line.
func Load(ctx context.Context, text []byte) (*Plan, error) {
	if len(text) > MaxBytes {
		return nil, message.TooLarge.Errorf("a plan is limited to %d MiB", MaxBytes>>20)
	}
	var doc, second yaml.Node
	dec := yaml.NewDecoder(bytes.NewReader(text))
	if err := dec.Decode(&doc); errors.Is(err, io.EOF) {
		return nil, message.Invalid.Errorf("line 1: the plan is empty")
	} else if err != nil {
		return nil, message.Invalid.Errorf("%s", strings.TrimPrefix(err.Error(), "yaml: "))
	}
	p := new(parser)
	if err := dec.Decode(&second); !errors.Is(err, io.EOF) && (err != nil || second.Content[0].Tag != "!!null") {
		p.fault(second.Line, "a plan is one YAML document, and a second starts here")
	}
	top := p.mapping(doc.Content[0], "a plan", "objective", "nodes")
	plan := &Plan{Objective: p.scalar(top["objective"], "objective").text}
	var nodes []*Node
	for _, n := range p.list(top["nodes"], "nodes") {
		nodes = append(nodes, p.node(n))
	}
	if len(nodes) == 0 && len(p.faults) == 0 {
		p.fault(doc.Content[0].Line, "the plan has no nodes")
	}
	if len(p.faults) == 0 {
		plan.Nodes = p.link(nodes)
		for _, n := range nodes {
			if err := n.check(ctx); err != nil {
				p.fault(n.lineOf(err), "node %s: %v", n.ID, err)
			}
		}
	}
	if len(p.faults) > 0 {
		return nil, errors.Join(p.faults...)
	}
	return plan, nil
}

// lineOf returns the line of the input's key that an error names, or else that of the node's kind.
func (n *Node) lineOf(err error) int {
	for _, key := range n.keys {
		if strings.Contains(err.Error(), message.Quote(key.text)) {
			return key.line
		}
	}
	return n.kindLine
}

func unalias(n *yaml.Node) *yaml.Node {
	if n != nil && n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// mapping returns a mapping's values. It accepts any key if none is listed.
func (p *parser) mapping(n *yaml.Node, what string, accepted ...string) map[string]*yaml.Node {
	values := map[string]*yaml.Node{}
	if n = unalias(n); n.Kind != yaml.MappingNode {
		p.fault(n.Line, "%s must be keys with values", what)
		return values
	}
	for pair := range slices.Chunk(n.Content, 2) {
		switch key := pair[0]; {
		case accepted != nil && !slices.Contains(accepted, key.Value):
			p.fault(key.Line, "unknown key %s; %s takes %s", message.Quote(key.Value), what, strings.Join(accepted, ", "))
		case values[key.Value] != nil:
			p.fault(key.Line, "the key %s is repeated", message.Quote(key.Value))
		default:
			values[key.Value] = unalias(pair[1])
		}
	}
	return values
}

func (p *parser) list(n *yaml.Node, what string) []*yaml.Node {
	if n == nil || n.Tag == "!!null" {
		return nil
	}
	if n.Kind != yaml.SequenceNode {
		p.fault(n.Line, "%s must be a list, such as [a, b]", what)
		return nil
	}
	return n.Content
}

// scalar returns text as it was typed, so that 1.10 and no stay what they are.
func (p *parser) scalar(n *yaml.Node, what string) word {
	if n = unalias(n); n == nil {
		return word{}
	}
	if n.Kind != yaml.ScalarNode {
		p.fault(n.Line, "%s must be text", what)
	}
	return word{n.Value, n.Line}
}

func (p *parser) name(n *yaml.Node, what string) word {
	w := p.scalar(n, what)
	name, err := message.ParseName("node", w.text)
	if err != nil {
		p.fault(w.line, "%v", err)
	}
	return word{name, w.line}
}

func (p *parser) node(y *yaml.Node) *Node {
	before := len(p.faults)
	fields := p.mapping(y, "a node", "id", "needs", Agent, Anycast, "tool", "input")
	n := &Node{line: y.Line}
	kinds := slices.DeleteFunc([]string{Agent, Anycast, "tool"}, func(kind string) bool { return fields[kind] == nil })
	if len(p.faults) > before {
		return n
	}
	if fields["id"] == nil || len(kinds) != 1 || (fields["input"] != nil) != (kinds[0] == "tool") {
		p.fault(y.Line, "a node has an id, and one of: agent, anycast, or tool with input")
		return n
	}
	n.ID, n.Kind, n.kindLine = p.name(fields["id"], "id").text, kinds[0], fields[kinds[0]].Line
	input := fields[n.Kind]
	if n.Kind == "tool" {
		n.Kind, input = p.scalar(input, "tool").text, fields["input"]
	}
	for _, need := range p.list(fields["needs"], "needs") {
		n.needs = append(n.needs, p.name(need, "each of needs"))
	}
	for i := 0; i < len(input.Content); i += 2 {
		n.keys = append(n.keys, word{input.Content[i].Value, input.Content[i].Line})
	}
	n.Input, _ = json.Marshal(p.value(n, input, 0))
	return n
}

// value returns an input as JSON data in which every scalar is text, and collects its references.
func (p *parser) value(n *Node, y *yaml.Node, depth int) any {
	if p.values++; p.values > maxValues || depth > maxDepth {
		p.fault(y.Line, "the plan nests deeper than %d, or expands to more than %d values", maxDepth, maxValues)
		p.values = maxValues
		return nil
	}
	switch y = unalias(y); y.Kind {
	case yaml.SequenceNode:
		list := []any{}
		for _, element := range y.Content {
			list = append(list, p.value(n, element, depth+1))
		}
		return list
	case yaml.MappingNode:
		object := map[string]any{}
		for key, member := range p.mapping(y, "") {
			switch {
			case key == "$artifact":
				ref := p.name(member, key)
				object[key], n.refers = ref.text, append(n.refers, ref)
			case key == "$deliverable" && member.Tag == "!!bool":
				object[key], n.Delivers = strings.EqualFold(member.Value, "true"), true
			default:
				object[key] = p.value(n, member, depth+1)
			}
		}
		return object
	default:
		p.values += len(y.Value) / 64
		return y.Value
	}
}
