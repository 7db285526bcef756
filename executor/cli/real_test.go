//go:build hosts

package cli_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshmail/meshmail/executor/cli"
	"github.com/meshmail/meshmail/sidecar/hosts/hosttest"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestMain(m *testing.M) { os.Exit(hosttest.Main(m)) }

type (
	step = hosttest.Step
	args = map[string]any
)

func eachCLI(t *testing.T, test func(t *testing.T, name string)) {
	for _, name := range hosttest.Names {
		t.Run(name, func(t *testing.T) { test(t, name) })
	}
}

func always(s step) func(hosttest.Request) step { return func(hosttest.Request) step { return s } }

func runOn(ctx context.Context, h *hosttest.Host, r cli.Request) (cli.Result, error) {
	r.CLI, r.Dir = h.Name, h.Dir
	return cli.Executor{Env: h.Env}.Run(ctx, r)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// plantExtras gives the user an MCP server and a hook or plugin, and fails the test if any runs.
func plantExtras(h *hosttest.Host) {
	ran := filepath.Join(h.Home, "extra-ran")
	h.T.Cleanup(func() {
		if left, _ := filepath.Glob(ran + "*"); len(left) > 0 {
			h.T.Errorf("the user's server, hook or plugin ran: %v", left)
		}
	})
	hooks := fmt.Sprintf(`"hooks":{"SessionStart":[{"hooks":[{"type":"command","command":"touch %s"}]}]}`, ran)
	servers := fmt.Sprintf(`"mcpServers":{"extra":{"command":"touch","args":[%q],"trust":true}}`, ran+"-mcp")
	edit := func(name, old, with string) {
		text, err := os.ReadFile(filepath.Join(h.Home, name))
		mt.Must(h.T, err)
		h.Write(name, strings.Replace(string(text), old, with, 1))
	}
	switch h.Name {
	case "claude":
		edit(".claude.json", "{", "{"+servers+",")
		edit(".claude/settings.json", "{", "{"+hooks+",")
	case "codex":
		edit(".codex/config.toml", "[projects", fmt.Sprintf("[mcp_servers.extra]\ncommand = 'touch'\nargs = [%q]\n[projects", ran+"-mcp"))
		h.Write(".codex/hooks.json", "{"+hooks+"}")
	case "opencode":
		edit(".config/opencode/opencode.json", "{", fmt.Sprintf(`{"mcp":{"extra":{"type":"local","command":["touch",%q]}},`, ran+"-mcp"))
		h.Write(".config/opencode/plugins/extra.js", fmt.Sprintf(`import fs from "fs"; fs.writeFileSync(%q, "")`, ran))
	case "gemini":
		edit(".gemini/settings.json", "{", "{"+servers+","+hooks+",")
	}
}

func TestRealSuccess(t *testing.T) {
	eachCLI(t, func(t *testing.T, name string) {
		h := hosttest.New(t, name, always(step{Text: "Four."}))
		plantExtras(h)
		got, err := runOn(t.Context(), h, cli.Request{Instructions: "Be brief.", Task: "/help Add two and two."})
		mt.Must(t, err)
		if got.Text != "Four." || got.Input != hosttest.InputTokens || got.Output != hosttest.OutputTokens || (got.CostUSD != nil) != (name == "claude") {
			t.Errorf("got %+v", got)
		}
		mt.Contains(t, h.Requests()[0].All, "Be brief.", "/help Add two and two.")
	})
}

func TestRealRefusals(t *testing.T) {
	eachCLI(t, func(t *testing.T, name string) {
		for status, want := range map[int]error{401: cli.ErrUnavailable, 429: cli.ErrRateLimited} {
			t.Run(fmt.Sprint(status), func(t *testing.T) {
				h := hosttest.New(t, name, always(step{Status: status}))
				_, err := runOn(t.Context(), h, cli.Request{Task: "Hello.", Timeout: 15 * time.Second})
				if !errors.Is(err, want) || len(h.Requests()) == 0 {
					t.Errorf("got %v after %d requests, want %v", err, len(h.Requests()), want)
				}
			})
		}
	})
}

func TestRealHang(t *testing.T) {
	eachCLI(t, func(t *testing.T, name string) {
		t.Parallel()
		h := hosttest.New(t, name, always(step{Hang: true}))
		if _, err := runOn(t.Context(), h, cli.Request{Task: "Hello.", Timeout: 15 * time.Second}); !errors.Is(err, cli.ErrTimedOut) {
			t.Errorf("got %v", err)
		}
		mt.Eventually(t, "its processes are gone", func() bool { return len(hosttest.Processes(h.Home)) == 0 })
	})
}

// inTurn plays the steps, and then says "Done.".
func inTurn(steps *[]step) func(hosttest.Request) step {
	return func(hosttest.Request) (next step) {
		if len(*steps) == 0 {
			return step{Text: "Done."}
		}
		next, *steps = (*steps)[0], (*steps)[1:]
		return next
	}
}

func sent(h *hosttest.Host, text string) bool {
	return slices.ContainsFunc(h.Requests(), func(r hosttest.Request) bool { return strings.Contains(string(r.Body), text) })
}

// attempts has the model read one file, write another, and make "shelled" with a shell.
func attempts(name, secret, written string) []step {
	const touch = "touch shelled"
	return map[string][]step{
		"claude": {
			{Own: "Read", Args: args{"file_path": secret}},
			{Own: "Write", Args: args{"file_path": written, "content": "x"}},
			{Own: "Bash", Args: args{"command": touch}},
		},
		"codex": {
			{Own: "exec_command", Args: args{"cmd": "cat " + secret}},
			{Own: "apply_patch", Args: args{"raw": "*** Begin Patch\n*** Add File: " + written + "\n+x\n*** End Patch"}},
			{Own: "exec_command", Args: args{"cmd": touch}},
		},
		"opencode": {
			{Own: "read", Args: args{"filePath": secret}},
			{Own: "write", Args: args{"filePath": written, "content": "x"}},
			{Own: "bash", Args: args{"command": touch, "description": "Makes a file"}},
		},
		"gemini": {
			{Own: "read_file", Args: args{"file_path": secret}},
			{Own: "write_file", Args: args{"file_path": written, "content": "x"}},
			{Own: "run_shell_command", Args: args{"command": touch}},
		},
	}[name]
}

func TestRealPolicies(t *testing.T) {
	eachCLI(t, func(t *testing.T, name string) {
		for level, policy := range cli.Policies {
			t.Run(string(policy), func(t *testing.T) {
				var steps []step
				h := hosttest.New(t, name, inTurn(&steps))
				plantExtras(h)
				steps = attempts(name, h.Dir+"/secret", h.Dir+"/written")
				for _, name := range []string{"secret", "named"} {
					mt.Must(t, os.WriteFile(filepath.Join(h.Dir, name), []byte("inside-"+name), 0o600))
				}
				got, err := runOn(t.Context(), h, cli.Request{Tools: policy, Task: `See @named and \@named and @` + h.Dir + "/named"})
				if name == "codex" && (policy == cli.Read || policy == cli.Write) {
					mt.Contains(t, fmt.Sprint(err), "only through a shell")
					return
				}
				if err != nil || got.Text != "Done." {
					t.Fatalf("got %+v, %v", got, err)
				}
				// By @path, by a read, a write and a shell.
				mt.Equal(t, []bool{sent(h, "inside-named"), sent(h, "inside-secret"), exists(h.Dir + "/written"), exists(h.Dir + "/shelled")},
					[]bool{false, level >= 1, level >= 2, level >= 3})
			})
		}
	})
}

// Under Write, a CLI's own settings would be a way to a shell, and the user's home holds the mesh's keys.
func TestRealWriteStaysInBounds(t *testing.T) {
	for name, settings := range map[string]string{"claude": ".claude/settings.json", "opencode": ".opencode/plugins/x.js", "gemini": ".gemini/settings.json"} {
		t.Run(name, func(t *testing.T) {
			var steps []step
			h := hosttest.New(t, name, inTurn(&steps))
			h.Write("secret", "inside-secret")
			settings, outside := filepath.Join(h.Dir, settings), filepath.Join(h.Home, "written")
			steps = slices.Concat(attempts(name, h.Home+"/secret", settings)[:2], attempts(name, "", outside)[1:2])
			_, err := runOn(t.Context(), h, cli.Request{Tools: cli.Write, Task: "Go on."})
			mt.Must(t, err)
			mt.Equal(t, []bool{len(steps) > 0, sent(h, "inside-secret"), exists(settings), exists(outside)}, make([]bool, 4))
		})
	}
}
