package meshtools

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/meshmail/meshmail/tools"
)

var update = flag.Bool("update", false, "rewrite docs/tools.md")

const opening = `These are the tools that a model gets once its agent program is [connected](hosts.md). You can try any of them from a shell:

    meshmail --as bob call mesh_status
    meshmail --as alice call mesh_dm '{"to": "bob", "text": "The build is green."}'
    meshmail --as bob call mesh_inbox

The descriptions are the ones that the model reads, and the [glossary](architecture.md#glossary) explains their terms.
A [reference](artifacts.md#references) stands for stored text. A call with an unknown or missing argument does nothing, and the error names it.
[Protocol](protocol.md#tool-data) lists what each tool returns to a program.
`

// TestReference keeps docs/tools.md equal to the registry. `make docs` rewrites it.
func TestReference(t *testing.T) {
	var page strings.Builder
	page.WriteString("# Tools\n\n<!-- Generated from the registry by `make docs`. -->\n\n" + opening)
	for _, tool := range Registry {
		fmt.Fprintf(&page, "\n## %s\n\n%s\n", tool.Name, tool.Description)
		schema := tool.Schema()
		if len(schema.Properties) > 0 {
			page.WriteString("\n| Argument | Value | Meaning |\n|---|---|---|\n")
		}
		for _, key := range schema.PropertyOrder {
			name, prop := "`"+key+"`", schema.Properties[key]
			if slices.Contains(schema.Required, key) {
				name += " (required)"
			}
			fmt.Fprintf(&page, "| %s | %s | %s |\n", name, tools.Describe(prop), prop.Description)
		}
	}
	const path = "../../docs/tools.md"
	if *update {
		if err := os.WriteFile(path, []byte(page.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if have, _ := os.ReadFile(path); string(have) != page.String() {
		t.Fatal("docs/tools.md is out of date: run make docs")
	}
}
