package hosts

import (
	"context"
	"maps"
	"slices"
)

// A descriptor holds all that is particular to one host. To add a host, write
// a file that registers one, as gemini.go does. Only name, plan and servers are required.
type descriptor struct {
	name string // also how the name of its program starts

	// Set-up and inspection.

	// plan adds the host's changes to a Setup. It writes nothing.
	plan func(*Setup) error
	// servers lists where the host may keep the command that starts its sidecar.
	servers func(*Setup) []setting
	// lock keeps the running host from saving its settings until unlock is called.
	lock func(context.Context, *Setup) (unlock func(), err error)
	// inspect adds what only this host's files can say, for a window in dir.
	inspect func(in *Inspection, dir string)
	// advice is the last line that connect prints.
	advice string
	// trimsContext says that plan honours Setup.TrimContext.
	trimsContext bool

	// Telling windows from one-shot runs, subagents and shell commands.

	// commandLine tells a window from a one-shot run. Without it, windows get no names of their own.
	commandLine *commandLine
	// headless reports a one-shot run that its arguments alone do not show.
	headless func(args []string) bool
	// projectVariables is where, in a project's folder, the host finds variables for its servers.
	projectVariables setting
	// shellMarks are variables that the host sets for its agent's shell commands.
	shellMarks []string
	// conversationVariable holds the conversation's id for those commands, and
	// for the MCP server too if serverKnowsConversation is set.
	conversationVariable    string
	serverKnowsConversation bool
	// terminals is set for a host whose one process runs many conversations and their
	// subagents, each with a server. It returns the processes that could show one in dir.
	terminals func(dir string) []process
	// underDaemon reports whether a process that several windows share started this one. If it is set, so are the next three.
	underDaemon func() bool
	// locate asks that daemon where a server is used.
	locate func(context.Context, locationQuery) (location, error)
	// sessionVariable holds the id of the window's conversation for shell commands, a subagent's too.
	sessionVariable string
	// withoutDaemon tells the user how to do without it.
	withoutDaemon string
	// subagents is set for a host whose hooks must keep subagents from their parent's mail.
	subagents *subagentHooks

	// Hooks and waking.

	// events gives protocol's name for each of the host's events that commonEvents lacks.
	events map[string]string
	// mayWait reports whether a hook can wait for mail without holding up the host. If nil, all can.
	mayWait func(Hook) bool
	// wake starts a turn, for a host in which no hook can.
	wake func(ctx context.Context, conversation, notice string) error
	// cancelsAnswered says that the host also cancels calls that succeeded.
	cancelsAnswered bool
	// stopsRepeats says that the host ends a turn in which the model repeats one call.
	stopsRepeats bool
}

// setting is a gjson path in a file.
type setting struct{ file, path string }

// descriptors gives an unknown host the zero descriptor, which suits any MCP client.
var descriptors = map[string]descriptor{}

func register(d descriptor) { descriptors[d.name] = d }

// hasWindows reports whether the host's servers take their names by the rules for windows.
func (d descriptor) hasWindows() bool { return d.commandLine != nil }

// sharesProcess reports whether one process of the host runs many conversations.
func (d descriptor) sharesProcess() bool { return d.terminals != nil }

// Names returns the hosts that can be connected.
func Names() []string { return slices.Sorted(maps.Keys(descriptors)) }

// TrimsContext reports whether a host can keep old tool output out of its prompt.
func TrimsContext(host string) bool { return descriptors[host].trimsContext }
