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

// TestReference keeps docs/tools.md equal to the registry. `make docs` rewrites it.
func TestReference(t *testing.T) {
	var page strings.Builder
	page.WriteString("# Tools\n\n<!-- Generated from the registry by `make docs`. -->\n\n" +
		"Every schema is closed: a stray or missing key is refused by name, and nothing happens.\n" +
		"[Protocol](protocol.md) lists each tool's `data`.\n")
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
