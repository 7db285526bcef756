package meshmail

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/meshmail/meshmail/"

// Imports point down this list only.
var layers = []string{"cmd", "sidecar", "tools", "executor", "framing", "mesh"}

func TestImportsPointDown(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-json=ImportPath,Imports,Deps,Doc,GoFiles", "./...").Output()
	if err != nil {
		t.Fatal(err)
	}
	layer := func(path string) int {
		top, _, _ := strings.Cut(strings.TrimPrefix(path, module), "/")
		return slices.Index(layers, top)
	}
	has := func(paths []string, part string) bool {
		return slices.ContainsFunc(paths, func(path string) bool { return strings.Contains(path, part) })
	}
	for dec := json.NewDecoder(bytes.NewReader(out)); dec.More(); {
		var p struct {
			ImportPath, Doc        string
			Imports, Deps, GoFiles []string
		}
		if err := dec.Decode(&p); err != nil {
			t.Fatal(err)
		}
		name := strings.TrimPrefix(p.ImportPath, module)
		if len(p.GoFiles) == 0 || strings.HasSuffix(name, "test") {
			continue
		}
		for rule, broken := range map[string]bool{
			"is outside the six folders":             layer(name) < 0,
			"has no package comment":                 p.Doc == "",
			"imports from above it":                  slices.ContainsFunc(p.Imports, func(i string) bool { return strings.HasPrefix(i, module) && layer(i) < layer(name) }),
			"imports nats-server":                    name != "mesh/broker" && slices.ContainsFunc(p.Imports, func(i string) bool { return strings.HasSuffix(i, "nats-server/v2/server") }),
			"imports NATS":                           !strings.HasPrefix(name, "mesh") && name != "cmd/bench" && has(p.Imports, "nats-io"),
			"links NATS":                             (name == "sidecar/client" || name == "framing" || strings.HasPrefix(name, "executor")) && has(p.Deps, "nats-io"),
			"imports more than the standard library": name == "mesh/message" && has(p.Imports, "."),
		} {
			if broken {
				t.Errorf("%s %s", name, rule)
			}
		}
	}
}
