package cli

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/meshmail/meshmail/executor/internal/proc"
)

var claude = contract{name: "claude", agents: true, prepare: prepareClaude, parse: parseClaude}

var claudeTools = toolset{Read: {"Read", "Grep", "Glob"}, Write: {"Write", "Edit"}, Shell: {"Bash"}}

func prepareClaude(_ context.Context, c *call) error {
	c.args("-p", "--output-format", "json", "--no-session-persistence", "--strict-mcp-config", "--restricted",
		"--disable-slash-commands", "--settings", `{"disableAllHooks":true}`, "--tools", strings.Join(claudeTools.allowed(c.Tools), ","))
	if c.Tools.Writes() {
		c.args("--permission-mode", "acceptEdits")
	}
	if c.Tools == Shell {
		c.args("--allowedTools", "Bash")
	}
	c.option("--model", c.Model)
	c.option("--agent", c.Agent)
	if c.MaxCostUSD > 0 {
		c.args("--max-budget-usd", strconv.FormatFloat(c.MaxCostUSD, 'f', -1, 64))
	}
	// Otherwise it retries a refused key for three minutes, and attaches any @path.
	c.setenv("CLAUDE_CODE_MAX_RETRIES=0", "CLAUDE_CODE_DISABLE_ATTACHMENTS=1")
	return nil
}

func parseClaude(out proc.Output) (r report) {
	for event := range events(out.Stdout) {
		if event.Get("type").Str != "result" {
			continue
		}
		r = report{text: event.Get("result").Str, status: event.Get("api_error_status").Int()}
		// Its "usage" can be zero after a failure that cost money.
		for _, model := range event.Get("modelUsage").Map() {
			r.Input += model.Get("inputTokens").Int()
			r.Cached += model.Get("cacheReadInputTokens").Int() + model.Get("cacheCreationInputTokens").Int()
			r.Output += model.Get("outputTokens").Int()
		}
		r.addCost(event.Get("total_cost_usd"))
		if event.Get("is_error").Bool() {
			r.complaint = cmp.Or(event.Get("errors.0").Str, r.text, unexplained)
		}
	}
	return r
}
