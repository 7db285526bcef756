package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/meshmail/meshmail/executor/internal/proc"
)

const codexReadsByShell = "it reads files only through a shell"

var codex = contract{
	name: "codex", refuses: map[Policy]string{Read: codexReadsByShell, Write: codexReadsByShell},
	prepare: prepareCodex, retrying: codexRetrying, parse: parseCodex,
}

func prepareCodex(ctx context.Context, c *call) error {
	off := []string{"hooks", "plugins", "apps", "multi_agent", "goals", "sleep_tool", "image_generation"}
	sandbox := "workspace-write"
	if c.Tools == None { // this leaves apply_patch, which the sandbox rejects
		off, sandbox = append(off, "shell_tool", "unified_exec", "view_image"), "read-only"
	}
	for _, feature := range off {
		c.args("--disable", feature)
	}
	servers, err := codexServersOff(ctx, c.spec)
	if err != nil {
		return err
	}
	// Flags that are split around the subcommand do not all count.
	c.spec.Argv = slices.Insert(c.spec.Argv, 1, "exec")
	c.args("--json", "--skip-git-repo-check", "--ephemeral", "-s", sandbox,
		"-c", servers, "-c", "web_search=disabled", "-c", "notify=[]", "-c", "analytics.enabled=false", "-c", "approval_policy=never")
	c.option("--model", c.Model)
	c.args("-")
	return nil
}

// codexServersOff returns the setting that turns off every MCP server. Codex
// needs each one named, and only it knows all the files that it reads.
func codexServersOff(ctx context.Context, spec proc.Spec) (string, error) {
	spec.Argv, spec.Stdin = slices.Concat(spec.Argv, []string{"mcp", "list", "--json"}), ""
	out, err := proc.Run(ctx, spec)
	if err != nil {
		return "", err
	}
	if out.Status != 0 || !gjson.ValidBytes(out.Stdout) {
		return "", fmt.Errorf("`codex mcp list` failed, so its MCP servers cannot be turned off: %s", plain(string(out.Stderr)))
	}
	var entries []string
	for _, name := range gjson.GetBytes(out.Stdout, "#.name").Array() {
		entries = append(entries, encode(name.Str)+"={enabled=false}")
	}
	return "mcp_servers={" + strings.Join(entries, ",") + "}", nil
}

func codexRetrying(line []byte, stderr bool) string {
	if stderr || gjson.GetBytes(line, "type").Str != "error" {
		return ""
	}
	return gjson.GetBytes(line, "message").Str
}

func parseCodex(out proc.Output) (r report) {
	for event := range events(out.Stdout) {
		switch event.Get("type").Str {
		case "item.completed":
			if event.Get("item.type").Str == "agent_message" {
				r.text = event.Get("item.text").Str
			}
		case "turn.failed":
			r.complaint = cmp.Or(event.Get("error.message").Str, unexplained)
		}
		cached := event.Get("usage.cached_input_tokens").Int()
		r.Input += event.Get("usage.input_tokens").Int() - cached
		r.Cached += cached
		r.Output += event.Get("usage.output_tokens").Int()
	}
	return r
}
