package main

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/meshmail/meshmail/sidecar"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// TestScripts runs each file of testdata against the built binary, in a home of its own.
func TestScripts(t *testing.T) {
	binary := mt.Binary(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata", RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			home := sidecar.Home(filepath.Join(env.WorkDir, "home"))
			env.Vars = append(env.Vars, (&mt.Mesh{Home: home}).Env()...)
			env.Setenv("PATH", filepath.Dir(binary)+":/usr/bin:/bin")
			env.Defer(func() {
				_, _ = home.Broker(binary).Stop(context.Background())
				mt.CheckLog(t, "the broker", home.Path("broker", "broker.log"))
			})
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// capture NAME REGEXP sets a variable to the first group found in the last output.
			"capture": func(ts *testscript.TestScript, _ bool, args []string) {
				match := regexp.MustCompile(args[1]).FindStringSubmatch(ts.ReadFile("stdout"))
				if match == nil {
					ts.Fatalf("no match for %s", args[1])
				}
				ts.Setenv(args[0], match[1])
			},
			// exits STATUS ARGS... runs meshmail and checks its exit status.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				if err := ts.Exec("meshmail", args[1:]...); fmt.Sprint(err) != "exit status "+args[0] {
					ts.Fatalf("got %v, want exit status %s", err, args[0])
				}
			},
		},
	})
}
