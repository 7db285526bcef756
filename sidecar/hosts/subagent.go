package hosts

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/meshmail/meshmail/sidecar/protocol"
)

// subagentHooks describes the hooks of a host whose subagents share their parent's server.
type subagentHooks struct {
	// beforeTool is the event that can refuse a tool call, by printing refusal's answer.
	beforeTool string
	refusal    func(reason string) object
	// shellTool is set if only that hook can tell a subagent's shell command from its parent's.
	shellTool string
	// delegateTool is set if hooks do not say that they run in a subagent. Subagents run within a call of it.
	delegateTool string
}

// parentsOnly are the tools and commands that read an agent's mail or change its settings,
// which a subagent that shares its name may not use.
var parentsOnly = []string{"mesh_inbox", "mesh_status", "mesh_join", "mesh_leave", "inbox", "ack", "status", "join", "leave"}

// RefuseSubagent returns an error if words, a tool's name or a command with its arguments, are not for a subagent.
func RefuseSubagent(words ...string) error {
	if len(words) > 1 && words[0] == "call" {
		words = words[1:]
	}
	if len(words) == 0 || !slices.Contains(parentsOnly, words[0]) {
		return nil
	}
	return errors.New(words[0] + " is for the main conversation: the mail and the name are its own, not a subagent's")
}

// reportSubagent is Report for a hook that ran in a subagent, whose turns are not the agent's.
func (h Hook) reportSubagent(ctx context.Context) []byte {
	hooks := descriptors[h.Host].subagents
	if hooks == nil {
		return nil
	}
	var refused error
	if _, tool, ours := strings.Cut(h.Tool, serverName+"_"); ours {
		refused = RefuseSubagent(strings.TrimPrefix(tool, "_"))
	} else if h.Tool == hooks.shellTool && h.Name == hooks.beforeTool {
		var input struct{ Command string }
		_ = json.Unmarshal(h.Input, &input)
		rec, _ := h.record()
		refused = refuseCommandLine(input.Command, rec.Agent)
	}
	if refused == nil {
		return nil
	}
	if h.Name == hooks.beforeTool {
		return marshal(hooks.refusal(refused.Error() + "."))
	}
	if h.event() == protocol.UsedTool && h.Call != "" {
		// No hook refused the call, so what it showed must come again.
		_, _ = h.notice(ctx, protocol.HostEvent, protocol.Event{Event: protocol.Disown, Call: h.Call})
	}
	return nil
}

// refuseCommandLine is RefuseSubagent for each meshmail command in a line of shell that would act as parent.
// It is no parser: it finds the program where a command starts, after variables, keywords and common wrappers.
func refuseCommandLine(line, parent string) error {
	const before = `(?:\w+=\S*|env|exec|command|time|timeout \S+|(?:ba|z)?sh -l?c|if|then|else|while|until|do|!|\{)\s+`
	commands := regexp.MustCompile(`(?m)(?:^|[;&|(])\s*(?:` + before + `)*["']?(?:\S*/)?` + serverName + `["']?[ \t]+([^;&|)\n]*)`)
	named := regexp.MustCompile(`(?:--as[ =]|MESHMAIL_AGENT=)["'@]*([\w-]+)`)
	leadingFlags := regexp.MustCompile(`^(?:--[\w-]+[ =]+\S+\s+)*`)
	for _, command := range commands.FindAllStringSubmatch(line, -1) {
		if as := named.FindStringSubmatch(command[0]); as != nil && !strings.EqualFold(as[1], parent) {
			continue
		}
		words := strings.FieldsFunc(leadingFlags.ReplaceAllString(command[1], ""), func(r rune) bool { return strings.ContainsRune(" \t\"'", r) })
		if err := RefuseSubagent(words...); err != nil {
			return err
		}
	}
	return nil
}

// inSubagent reports whether the hook ran in a subagent. Where the host does not say, it keeps count of
// the calls that delegate: while one is open the parent waits, so any other tool is a subagent's.
func (h Hook) inSubagent() bool {
	hooks := descriptors[h.Host].subagents
	if hooks == nil || hooks.delegateTool == "" {
		return h.Subagent != ""
	}
	rec, _ := h.record()
	if rec.Socket == "" {
		return false
	}
	switch event := h.event(); {
	case event == protocol.Started, event == protocol.Prompted, event == protocol.Stopping:
		// No hook ends a call that was refused or interrupted, but none outlasts its turn.
		_ = os.RemoveAll(rec.delegationsDir())
	case h.Tool != hooks.delegateTool:
	case h.Name == hooks.beforeTool:
		_ = os.Mkdir(rec.delegationsDir(), 0o700)
		_, _ = os.MkdirTemp(rec.delegationsDir(), "")
	default:
		// Calls can end at the same moment, and each must remove an entry of its own.
		for _, entry := range rec.delegations() {
			if os.Remove(filepath.Join(rec.delegationsDir(), entry.Name())) == nil {
				break
			}
		}
	}
	return len(rec.delegations()) > 0
}

// delegationsDir has an entry for each open call of the host's delegateTool.
func (rec windowRecord) delegationsDir() string { return rec.path + ".delegations" }

func (rec windowRecord) delegations() []os.DirEntry {
	entries, _ := os.ReadDir(rec.delegationsDir())
	return entries
}
