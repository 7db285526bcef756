package hosts

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/meshmail/meshmail/sidecar/protocol"
)

// parentsTools read an agent's mail or change its settings, so a subagent that shares its name may not call them.
var parentsTools = []string{"mesh_inbox", "mesh_status", "mesh_join", "mesh_leave"}

// reportSubagent is Report for a hook that ran in a subagent, whose turns are not the agent's.
func (h Hook) reportSubagent(ctx context.Context) []byte {
	_, tool, ours := strings.Cut(h.Tool, serverName+"_")
	tool = strings.TrimPrefix(tool, "_")
	if !ours || !slices.Contains(parentsTools, tool) || descriptors[h.Host].sharesProcess() { // whose subagents have passing names
		return nil
	}
	if h.Name == "PreToolUse" {
		out, _ := json.Marshal(object{"hookSpecificOutput": object{
			"hookEventName": h.Name, "permissionDecision": "deny",
			"permissionDecisionReason": tool + " is for the main conversation: the mail and the name are its own, not a subagent's.",
		}})
		return out
	}
	if h.Name == "PostToolUse" && h.Call != "" {
		// No hook refused the call, so what it showed must come again.
		_, _ = h.notice(ctx, protocol.HostEvent, protocol.Event{Event: protocol.Disown, Call: h.Call})
	}
	return nil
}
