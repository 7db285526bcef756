package plan

import (
	"fmt"
	"strings"
	"testing"
)

func TestFaultyPlansAreRefusedWithTheirLine(t *testing.T) {
	const start = "nodes:\n  - id: a\n    agent: {prompt: hi}\n  - id: b\n"
	for rest, want := range map[string]string{
		"    agent: {prompt: hi}\n    need: [a]":                                      `line 6: unknown key "need"`,
		"    agent:\n      prompt: hi\n      tool: read":                              `line 7: node b: agent: unknown key "tool"`,
		"    agent: {prompt: hi, tools: all}":                                         "line 5: node b: agent: \"tools\" must be one of",
		"    agent:\n      prompt: hi\n      cli: codex\n      tools: read":           `line 7: node b: "cli": codex cannot keep the tool policy read`,
		"    agent: {prompt: hi, timeout: 5}":                                         `line 5: node b: "timeout"`,
		"    agent: {prompt: hi}\n    needs: [c]":                                     "line 6: node b needs c",
		"    agent: {prompt: hi}\n    needs: [b]":                                     "line 4: nodes need each other in a cycle: b → b",
		"    agent: {prompt: hi}\n  - {id: A, agent: {prompt: hi}}":                   "line 6: the id a is already used on line 2",
		"    anycast:\n      role: r\n      text: {$artifact: a}":                     "line 7: node b refers to a, which is not among",
		"    tool: rm\n    input: {}":                                                 `line 5: node b: there is no tool "rm"`,
		"    tool: fs.write\n    input: {file: ../x, content: x}":                     `line 6: node b: "file"`,
		"    tool: fs.write\n    input: {file: x, content: {$deliverable: yes}}":      "line 6: node b: fs.write: \"content\": a reference is",
		"    needs: [a]\n    tool: code.execute\n    input: {argv: [{$artifact: a}]}": "line 7: node b: code.execute: \"argv\": a reference cannot",
		"    agent: {prompt: hi}\n    anycast: {}":                                    "line 4: a node has",
		"    agent: {prompt: hi}\n---\nnodes: []":                                     "line 6: a plan is one YAML document",
		"    agent: &x {prompt: [*x]}":                                                "nests deeper",
		"\tagent: x":                                                                  "line ",
	} {
		if _, err := Load(t.Context(), []byte(start+rest)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", rest, err, want)
		}
	}
}

func TestFileThatHoldsNoPlanOrTooLargeAOneIsRefused(t *testing.T) {
	// Each line holds ten of the one before it.
	expanding := "nodes:\n- id: a\n  agent:\n    k0: &k0 x\n"
	for i := range 9 {
		expanding += fmt.Sprintf("    k%d: &k%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*k%d, ", i), 10))
	}
	for text, want := range map[string]string{
		"# a comment":                   "the plan is empty",
		"objective: x":                  "the plan has no nodes",
		"- a":                           "a plan must be keys with values",
		"nodes: a":                      "nodes must be a list",
		"nodes: []\nnodes: []":          `line 2: the key "nodes" is repeated`,
		strings.Repeat(" ", MaxBytes+1): "limited to 8 MiB",
		expanding:                       "expands to more than",
	} {
		if _, err := Load(t.Context(), []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", text, err, want)
		}
	}
}

func TestPlanSavedOnWindowsIsTheSame(t *testing.T) {
	const clean = "objective: x\nnodes:\n  - id: a\n    tool: fs.write\n    input:\n      file: 1.10\n      content: |\n        no\n        two\n"
	for _, text := range []string{clean, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n")} {
		p, err := Load(t.Context(), []byte(text))
		if err != nil || string(p.Nodes[0].Input) != `{"content":"no\ntwo\n","file":"1.10"}` {
			t.Fatalf("%q: %+v, %v", text, p, err)
		}
	}
}
