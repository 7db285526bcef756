package meshmail

import (
	"go/types"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
)

const module = "github.com/meshmail/meshmail/"

// order lists every package. Imports point down it only. docs/architecture.md says what each is for.
var order = strings.Fields(`
	cmd/meshmail cmd/bench cmd/internal/web cmd/internal/doctor
	executor executor/plan executor/worker executor/cli executor/internal/proc
	sidecar/hosts sidecar/hosts/hostfile sidecar/mcpserver sidecar sidecar/internal/rpc sidecar/internal/wake sidecar/client sidecar/protocol
	tools/meshtools tools
	framing/stub framing
	mesh/broker mesh/observe mesh/admin mesh/internal/recovery mesh/inbox mesh/inbox/internal/machine mesh/artifact mesh
	mesh/history mesh/task mesh/channel mesh/mail mesh/feed mesh/directory mesh/internal/store mesh/internal/wire mesh/message`)

// speakNATS may import it. An agent's traffic all goes through the store; the others set streams and servers up.
var speakNATS = []string{"mesh/internal/store", "mesh/internal/wire", "mesh/admin", "mesh/broker", "cmd/bench"}

// standAlone link no NATS at all, so that a client program stays small.
var standAlone = []string{"sidecar/client", "framing", "executor/cli"}

const mostMethods = 30

func TestLayout(t *testing.T) {
	all, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedImports | packages.NeedDeps | packages.NeedFiles}, "./...")
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range all {
		name := strings.TrimPrefix(p.PkgPath, module)
		if strings.HasSuffix(name, "test") && strings.HasPrefix(name, "mesh/") {
			t.Errorf("%s is test support in the bottom layer", name)
		} else if len(p.GoFiles) == 0 || strings.HasSuffix(name, "test") {
			continue
		}
		if !slices.Contains(order, name) {
			t.Errorf("%s has no place in the order", name)
		}
		for path := range p.Imports {
			switch other, ours := strings.CutPrefix(path, module); {
			case ours && slices.Index(order, other) < slices.Index(order, name):
				t.Errorf("%s imports %s, which is above it", name, other)
			case path == "unsafe":
				t.Errorf("%s imports unsafe, which reaching into another package's private parts takes", name)
			case strings.HasSuffix(path, "nats-server/v2/server") && name != "mesh/broker",
				strings.Contains(path, "nats-io") && !slices.Contains(speakNATS, name),
				strings.Contains(path, ".") && name == "mesh/message":
				t.Errorf("%s imports %s", name, path)
			}
		}
		if slices.Contains(standAlone, name) {
			for dep := range packages.Postorder([]*packages.Package{p}) {
				if strings.Contains(dep.PkgPath, "nats-io") {
					t.Errorf("%s links %s", name, dep.PkgPath)
				}
			}
		}
	}
}

func TestNoTypeHasTooManyMethods(t *testing.T) {
	all, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes}, "./...")
	if err != nil || packages.PrintErrors(all) > 0 {
		t.Fatal("the packages did not load", err)
	}
	for _, p := range all {
		for _, name := range p.Types.Scope().Names() {
			typ, exported := p.Types.Scope().Lookup(name).Type(), 0
			if _, named := p.Types.Scope().Lookup(name).(*types.TypeName); !named || !p.Types.Scope().Lookup(name).Exported() {
				continue
			}
			// Those of embedded fields count too.
			for method := range types.NewMethodSet(types.NewPointer(typ)).Methods() {
				if method.Obj().Exported() && strings.HasPrefix(method.Obj().Pkg().Path(), module) {
					exported++
				}
			}
			if exported > mostMethods {
				t.Errorf("%s.%s has %d exported methods", p.Name, name, exported)
			}
		}
	}
}
