package tools

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/meshmail/meshmail/mesh/message"
)

// shelf resolves from a map, and counts how often it is asked.
type shelf struct {
	texts map[string]string
	asked *int
}

func (s shelf) Resolve(_ context.Context, ref Reference, _ int) (string, error) {
	*s.asked++
	if text, ok := s.texts[ref.Artifact]; ok {
		return text, nil
	}
	return "", message.NotFound.Errorf("no artifact %s", ref.Artifact)
}

func TestReferences(t *testing.T) {
	type write struct {
		File    string   `json:"file,omitempty"`
		Content string   `json:"content,omitempty" ref:"40"`
		Parts   []string `json:"parts,omitempty" ref:"40"`
	}
	type execute struct {
		Argv []string `json:"argv"`
	}
	registry := Registry[shelf]{
		Define(Spec{Name: "fs.write"}, func(_ shelf, _ context.Context, a write) (Result, error) { return Result{Text: fmt.Sprint(a)}, nil }),
		Define(Spec{Name: "code.execute"}, func(shelf, context.Context, execute) (Result, error) { return Result{Text: "ran"}, nil }),
	}
	deep := strings.Repeat("[", 66) + `{"$artifact":"a"}` + strings.Repeat("]", 66)
	for name, c := range map[string]struct {
		tool, args, want string
		failed           bool
		asked            int
	}{
		"no marker":               {"fs.write", `{"file":"f","content":"c"}`, "{f c []}", false, 0},
		"in a field that opts in": {"fs.write", `{"file":"f","content":{"\u0024artifact":"a"}}`, "{f text []}", false, 1},
		"the shape is kept":       {"fs.write", `{"parts":["x",{"$artifact":"a"},{"$deliverable":true}]}`, "{  [x text whole]}", false, 2},
		"and then validated":      {"fs.write", `{"content":[{"$artifact":"a"}]}`, `"content" must be a string`, true, 1},
		"anywhere else":           {"fs.write", `{"file":{"$artifact":"a"},"content":{"$artifact":"a"}}`, `"file": a reference cannot`, true, 0},
		"in code.execute":         {"code.execute", `{"argv":["sh",{"x":[{"$artifact":"a"}]}]}`, `"argv": a reference cannot`, true, 0},
		"an unknown id":           {"fs.write", `{"content":{"$artifact":"nope"}}`, "no artifact nope", true, 1},
		"another key beside it":   {"fs.write", `{"content":{"$artifact":"a","x":1}}`, "no other key", true, 0},
		"a blank id":              {"fs.write", `{"content":{"$artifact":" "}}`, "a reference is", true, 0},
		"a deliverable of yes":    {"fs.write", `{"content":{"$deliverable":"yes"}}`, "a reference is", true, 0},
		"nested too deep":         {"fs.write", `{"parts":` + deep + `}`, "limit of 64", true, 0},
		"expanded too far":        {"fs.write", `{"parts":[{"$artifact":"like"},{"$artifact":"like"},{"$artifact":"like"}]}`, "limit of 40", true, 3},
		"marker-like text":        {"fs.write", `{"file":"{\"$artifact\":\"a\"}","content":{"$artifact":"like"}}`, `{{"$artifact":"a"} {"$artifact":"a"} []}`, false, 1},
	} {
		env := shelf{map[string]string{"a": "text", "": "whole", "like": `{"$artifact":"a"}`}, new(int)}
		got := registry.Call(t.Context(), env, c.tool, json.RawMessage(c.args), 2000)
		if got.IsError != c.failed || !strings.Contains(got.Text, c.want) || *env.asked != c.asked {
			t.Errorf("%s: got %+v after %d look-ups", name, got, *env.asked)
		}
	}
}
