package hosts

import (
	"cmp"
	"os"
	"slices"

	"github.com/meshmail/meshmail/sidecar"
)

// Identity is the agent of a host's window.
type Identity struct {
	Host string `json:"host"`
	// Agent is empty if the window has no name yet, or several windows could be meant.
	Agent string `json:"agent"`
	Space string `json:"space"`
	// Creds is the path of its invitation, if it has one.
	Creds string `json:"creds,omitempty"`
}

// shellMarks are variables that hosts set for their agents' shell commands.
var shellMarks = []string{"CLAUDECODE", "CLAUDE_CODE_SESSION_ID", "CODEX_THREAD_ID", "OPENCODE", "GEMINI_CLI"}

// ShellIdentity returns the agent whose shell started this process, if one did.
func ShellIdentity(home sidecar.Home) (Identity, bool) {
	hosts := hostsWithWindows(home)
	if len(hosts) == 0 {
		return Identity{}, false
	}
	windowsOf := func(pid int) []window {
		return slices.DeleteFunc(liveWindows(home, pid), func(w window) bool { return !knownHost(w.Host) })
	}
	isCallers := func(w window) bool {
		variable := map[string]string{"claude": "CLAUDE_CODE_SESSION_ID", "codex": "CODEX_THREAD_ID"}[w.Host]
		return w.Conversation != "" && w.Conversation == os.Getenv(variable)
	}
	// A shell may replace itself with its command. Without a mark, though, a host's own child is one that it runs for itself.
	pid := os.Getppid()
	if !slices.ContainsFunc(shellMarks, func(name string) bool { return os.Getenv(name) != "" }) {
		_, pid = processInfo(pid)
	}
	// The nearest host comes first, since one that runs inside another inherits its variables.
	for ; pid > 0; _, pid = processInfo(pid) {
		windows := windowsOf(pid)
		switch i := slices.IndexFunc(windows, isCallers); {
		case i >= 0:
			return windows[i].Identity, true
		case len(windows) == 1:
			return windows[0].Identity, true
		case len(windows) > 1:
			return Identity{Host: windows[0].Host}, true
		}
	}
	// A command that was left in the background has lost its ancestors.
	if cmp.Or(os.Getenv("CLAUDE_CODE_SESSION_ID"), os.Getenv("CODEX_THREAD_ID")) != "" {
		for _, pid := range hosts {
			windows := windowsOf(pid)
			if i := slices.IndexFunc(windows, isCallers); i >= 0 {
				return windows[i].Identity, true
			}
		}
	}
	return Identity{}, false
}
