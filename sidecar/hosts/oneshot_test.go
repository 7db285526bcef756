package hosts

import (
	"strings"
	"testing"
)

func TestOneShotRunsAreKnownByTheirArguments(t *testing.T) {
	for host, lines := range map[string]map[string]bool{
		"claude": {"claude": false, "/bin/claude.exe -p hi": true, "claude --resume --print": true, "claude mcp list": true, "claude -w mcp": false, "other -p": false},
		"codex": {
			"codex exec hi": true, "codex -c a=b --search e": true, "codex -p review": false, "codex resume exec": false,
			"codex -- exec": false, "codex app-server": false,
		},
		"opencode": {"opencode --log-level INFO run hi": true, "opencode --agent run": false, "opencode serve": false},
		"gemini":   {"node --max-old-space-size=9 /bin/gemini --prompt=hi": true, "node /bin/gemini -i hi": false, "node app.js gemini -p": false},
	} {
		for line, want := range lines {
			args, _ := hostArgs(host, strings.Fields(line))
			if got := descriptors[host].commandLine.isOneShot(args); got != want {
				t.Errorf("%s: one-shot is %t", line, got)
			}
		}
	}
}
