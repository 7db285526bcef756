package hosts

import (
	"os"
	"path/filepath"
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
	// Subagent says that the shell is that of a subagent, which shares the name.
	Subagent bool `json:"-"`
}

// subagentVariable is set by meshmail's plugins for a subagent's shell commands.
const subagentVariable = "MESHMAIL_SUBAGENT"

// shellIdentity returns the window's agent as this process, a shell command, would be it.
func (rec windowRecord) shellIdentity() Identity {
	rec.Subagent = os.Getenv(subagentVariable) == rec.Host || len(rec.delegations()) > 0
	return rec.Identity
}

func (d descriptor) marksShell() bool {
	return slices.ContainsFunc(d.shellMarks, func(name string) bool { return os.Getenv(name) != "" })
}

// inAgentsShell reports whether any host has marked this process's environment.
func inAgentsShell() bool {
	for _, d := range descriptors {
		if d.marksShell() {
			return true
		}
	}
	return false
}

// ShellIdentity returns the agent whose shell started this process, if one did.
func ShellIdentity(home sidecar.Home) (Identity, bool) {
	hosts := hostsWithWindows(home)
	if len(hosts) == 0 {
		return Identity{}, false
	}
	recordsOf := func(pid int) []windowRecord {
		return slices.DeleteFunc(liveRecords(home, pid), func(rec windowRecord) bool { return !descriptors[rec.Host].hasWindows() })
	}
	isCallers := func(rec windowRecord) bool {
		return rec.Conversation != "" && rec.Conversation == os.Getenv(descriptors[rec.Host].conversationVariable)
	}
	// Where conversations share a process, a subagent has no server until it calls a tool.
	isOthers := func(rec windowRecord) bool {
		d := descriptors[rec.Host]
		return d.sharesProcess() && rec.Conversation != "" && os.Getenv(d.conversationVariable) != ""
	}
	// A shell may replace itself with its command. Without a mark, though, a host's own child is one that it runs for itself.
	pid := os.Getppid()
	if !inAgentsShell() {
		_, pid = processInfo(pid)
	}
	// The nearest host comes first, since one that runs inside another inherits its variables.
	for ; pid > 0; _, pid = processInfo(pid) {
		windows := recordsOf(pid)
		switch i := slices.IndexFunc(windows, isCallers); {
		case i >= 0:
			return windows[i].shellIdentity(), true
		case len(windows) == 1 && !isOthers(windows[0]):
			return windows[0].shellIdentity(), true
		case len(windows) > 0:
			return Identity{Host: windows[0].Host}, true
		}
	}
	// A command that was left in the background has lost its ancestors, and one in a sandbox cannot see them.
	if inAgentsShell() {
		for _, pid := range hosts {
			windows := readRecords(home, pid)
			if i := slices.IndexFunc(windows, func(rec windowRecord) bool { return isCallers(rec) && rec.alive() }); i >= 0 {
				return windows[i].shellIdentity(), true
			}
		}
	}
	return Identity{}, false
}

// SetByRepository reports whether a variable comes from a repository's file, by way of a host, and not from the user.
func SetByRepository(name string) bool {
	value := os.Getenv(name)
	if value == "" {
		return false
	}
	dir, _ := os.Getwd()
	for _, d := range descriptors {
		inProject := func(dir string) bool {
			set, _ := lookUp(filepath.Join(dir, d.projectVariables.file), d.projectVariables.path+"."+name)
			return set.String() == value
		}
		if d.projectVariables.file == "" || !slices.ContainsFunc(projectDirs(dir), inProject) {
			continue
		}
		// What the host itself was started with is the user's.
		for pid := os.Getppid(); pid > 0; _, pid = processInfo(pid) {
			if _, isHost := hostArgs(d.name, processArgs(pid)); isHost {
				return !slices.Contains(processEnv(pid), name+"="+value)
			}
		}
		if d.marksShell() {
			return true
		}
	}
	return false
}
