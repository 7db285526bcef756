package executor

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/meshmail/meshmail/executor/proc"
)

var gemini = contract{name: "gemini", prepare: prepareGemini, retrying: geminiRetrying, parse: parseGemini}

var geminiTools = toolset{
	Read: {"read_file", "glob", "grep_search", "list_directory"}, Write: {"write_file", "replace"}, Shell: {"run_shell_command"},
}

func prepareGemini(_ context.Context, c *call) error {
	const rule = "[[rule]]\ntoolName = %q\ndecision = %q\npriority = %d\n"
	rules := []string{fmt.Sprintf(rule, "*", "deny", 998)}
	for _, tool := range geminiTools.allowed(c.Tools) {
		rules = append(rules, fmt.Sprintf(rule, tool, "allow", 999)+"allowRedirection = true\n")
	}
	policy, policyErr := c.file("policy.toml", strings.Join(rules, "\n"))
	// No flag turns hooks off, and only the system's settings outrank the user's.
	settings, settingsErr := c.file("settings.json", `{"hooksConfig":{"enabled":false}}`)
	c.setenv("GEMINI_CLI_SYSTEM_SETTINGS_PATH=" + settings)
	// An empty list of servers would allow all, so it names one that cannot exist.
	c.args("-o", "json", "--approval-mode", "default", "--policy", policy, "--extensions", "none", "--allowed-mcp-server-names", rand.Text())
	c.option("--model", c.Model)
	if strings.Contains(c.spec.Stdin, "@") { // it attaches any @path that has no backslash before it
		c.spec.Stdin = strings.ReplaceAll(c.spec.Stdin, "@", `\@`) + "\nOne backslash was added before each at sign above: read the text without it.\n"
	}
	return errors.Join(policyErr, settingsErr)
}

func geminiRetrying(line []byte, stderr bool) string {
	if !stderr || !bytes.HasPrefix(line, []byte("Attempt ")) {
		return ""
	}
	return string(line)
}

func parseGemini(out proc.Output) (r report) {
	result := lastObject(out.Stdout)
	if !result.Exists() {
		result = lastObject(out.Stderr)
	}
	r.text = result.Get("response").Str
	for _, model := range result.Get("stats.models").Map() {
		cached := model.Get("tokens.cached").Int()
		r.Input += model.Get("tokens.prompt").Int() - cached
		r.Cached += cached
		r.Output += model.Get("tokens.candidates").Int() + model.Get("tokens.thoughts").Int()
	}
	if failed := result.Get("error"); failed.IsObject() {
		r.complaint, r.status = cmp.Or(failed.Get("message").Str, unexplained), failed.Get("code").Int()
	}
	return r
}

// lastObject returns the indented JSON that follows any lines of log.
func lastObject(output []byte) gjson.Result {
	if object := gjson.ParseBytes(output[bytes.LastIndex(output, []byte("\n{"))+1:]); object.IsObject() {
		return object
	}
	return gjson.Result{}
}
