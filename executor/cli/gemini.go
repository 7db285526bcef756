package cli

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/meshmail/meshmail/executor/internal/proc"
)

var gemini = contract{name: "gemini", prepare: prepareGemini, retrying: geminiRetrying, parse: parseGemini}

var geminiTools = toolset{
	Read: {"read_file", "glob", "grep_search", "list_directory"}, Write: {"write_file", "replace"}, Shell: {"run_shell_command"},
}

func prepareGemini(_ context.Context, c *call) error {
	home, err := geminiHome(c)
	if err != nil {
		return err
	}
	c.setenv("GEMINI_CLI_HOME=" + home)
	policy := filepath.Join(c.scratch, "policy.toml")
	// An empty list of servers would allow all, so it names one that cannot exist.
	c.args("-o", "json", "--approval-mode", "default", "--policy", policy, "--extensions", "none", "--allowed-mcp-server-names", rand.Text())
	c.option("--model", c.Model)
	if strings.Contains(c.spec.Stdin, "@") { // it attaches any @path that has no backslash before it
		c.spec.Stdin = strings.ReplaceAll(c.spec.Stdin, "@", `\@`) + "\nOne backslash was added before each at sign above: read the text without it.\n"
	}
	return os.WriteFile(policy, []byte(geminiPolicy(c.Tools)), 0o600)
}

func geminiPolicy(p Policy) string {
	const rule = "[[rule]]\ntoolName = %q\ndecision = %q\npriority = %d\n"
	rules := []string{fmt.Sprintf(rule, "*", "deny", 997)}
	for _, tool := range geminiTools.allowed(p) {
		rules = append(rules, fmt.Sprintf(rule, tool, "allow", 998)+"allowRedirection = true\n")
	}
	for _, tool := range geminiTools[Write] { // a setting written now would be a shell later
		rules = append(rules, fmt.Sprintf(rule, tool, "deny", 999)+`argsPattern = '"file_path":"[^"]*\.gemini/'`+"\n")
	}
	return strings.Join(rules, "\n")
}

// geminiHome returns a stand-in for the user's home, with the same login and
// settings but with hooks off, for which there is no flag.
func geminiHome(c *call) (string, error) {
	source := cmp.Or(lookup(c.spec.Env, "GEMINI_CLI_HOME"), lookup(c.spec.Env, "HOME"))
	if gjson.GetBytes(readSettings(filepath.Join(c.Dir, ".gemini", "settings.json")), "hooksConfig.enabled").Bool() {
		return "", errors.New("the folder's .gemini/settings.json forces hooks on: remove hooksConfig.enabled from it")
	}
	home, homeErr := c.mirror("home", source, ".gemini")
	dir, dirErr := c.mirror("home/.gemini", filepath.Join(source, ".gemini"), "settings.json")
	if err := errors.Join(homeErr, dirErr); err != nil {
		return "", err
	}
	settings := object{}
	_ = json.Unmarshal(readSettings(filepath.Join(source, ".gemini", "settings.json")), &settings) // the user's, if any
	settings["hooksConfig"] = object{"enabled": false}
	return home, os.WriteFile(filepath.Join(dir, "settings.json"), []byte(encode(settings)), 0o600)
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
