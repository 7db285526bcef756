package hosts

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/meshmail/meshmail/sidecar"
	"github.com/meshmail/meshmail/sidecar/client"
	"github.com/meshmail/meshmail/sidecar/internal/wake"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

const (
	// hookTimeout is the longest that a hook holds its host up.
	hookTimeout = 750 * time.Millisecond
	// sidecarWait is how long a waiting hook looks for a sidecar that has yet to start.
	sidecarWait = time.Minute
)

// Hook is one run of a host's hook. All hosts give their hooks Claude Code's input, under event names of their own.
type Hook struct {
	Home sidecar.Home `json:"-"`
	Host string       `json:"-"`

	Name         string `json:"hook_event_name"`
	Conversation string `json:"session_id"`
	Dir          string `json:"cwd"`
	Prompt       string `json:"prompt"`
	Tool         string `json:"tool_name"`
	Notification string `json:"notification_type"`
	Call         string `json:"tool_use_id"`
	// Subagent is empty in the main conversation.
	Subagent string `json:"agent_id"`
	// Input is the tool's.
	Input json.RawMessage `json:"tool_input"`
	// Params is for Relay.
	Params json.RawMessage `json:"params"`
}

// commonEvents are Claude Code's names for events, which most hosts have taken over.
var commonEvents = map[string]string{
	"SessionStart": protocol.Started, "UserPromptSubmit": protocol.Prompted, "PostToolUse": protocol.UsedTool,
	"PermissionRequest": protocol.Waiting, "Stop": protocol.Stopping, "idle_prompt": protocol.Idle, "StopFailure": protocol.Failed,
	"Idle": protocol.Idle, // for meshmail's own plugins
}

// ourPrompt matches meshmail's own words in a prompt, which a host may have wrapped.
var ourPrompt = regexp.MustCompile(wake.Mark + `(\d+ \w+.* waiting\. |a turn ended early)`)

var errUnsure = errors.New("several sidecars could be this conversation's")

// event returns protocol's name for the hook's event, if it has one.
func (h Hook) event() string {
	name := cmp.Or(h.Notification, h.Name)
	return cmp.Or(descriptors[h.Host].events[name], commonEvents[name])
}

func (h Hook) notice(ctx context.Context, method string, params any) (string, error) {
	var result protocol.Notice
	err := h.call(ctx, method, params, &result)
	return result.Text, err
}

// Relay lets a plugin call a method of its host's sidecar. It returns nothing if that fails.
func (h Hook) Relay(ctx context.Context, method string) (result json.RawMessage) {
	ctx, cancel := context.WithTimeout(ctx, 4*hookTimeout)
	defer cancel()
	_ = h.call(ctx, method, h.Params, &result)
	return result
}

func (h Hook) record() (rec windowRecord, unsure bool) {
	return findRecord(h.Home, h.Conversation, h.Dir, descriptors[h.Host].sharesProcess())
}

func (h Hook) call(ctx context.Context, method string, params, result any) error {
	rec, unsure := h.record()
	for ; rec.Searching && ctx.Err() == nil; rec, unsure = h.record() { // it may turn out to be another conversation's
		time.Sleep(closeDelay / 5)
	}
	if unsure {
		return errUnsure
	}
	if rec.Socket == "" {
		return errors.New("this host has no sidecar")
	}
	return callSidecar(ctx, rec.Socket, method, params, result)
}

func callSidecar(ctx context.Context, socket, method string, params, result any) error {
	c, err := client.Dial(ctx, socket)
	if err != nil {
		return err
	}
	defer c.Close()
	return c.Do(ctx, method, params, result)
}

// Report tells the host's sidecar of the event, and returns what the hook
// should print, if anything. No fault of the mesh is the host's concern.
func (h Hook) Report(ctx context.Context) []byte {
	ctx, cancel := context.WithTimeout(ctx, hookTimeout)
	defer cancel()
	if h.inSubagent() {
		return h.reportSubagent(ctx)
	}
	e := protocol.Event{Event: h.event(), Session: h.Conversation}
	if e.Event == "" {
		return nil
	}
	e.Own = strings.Contains(h.Tool, serverName) || h.Tool == "ToolSearch" || ourPrompt.MatchString(h.Prompt)
	if rec, unsure := h.record(); rec.Passing && !unsure {
		if !strings.Contains(h.Tool, serverName) {
			return nil
		}
		e.Event = protocol.Idle // which confirms what the tool showed, and brings no notice
	}
	text, err := h.notice(ctx, protocol.HostEvent, e)
	if errors.Is(err, errUnsure) && e.Event == protocol.Prompted {
		// A tool call reaches the right sidecar, and carries the conversation's id.
		text = wake.Mark + "call mesh_status once, to learn your name and be woken by mail."
	}
	if e.Event == protocol.Started {
		if rec, _ := h.record(); rec.Warning != "" {
			answer := h.addContext(strings.TrimSpace(text + " " + wake.Mark + rec.Warning))
			answer["systemMessage"] = wake.Mark + rec.Warning
			return marshal(answer)
		}
	}
	switch {
	case text == "":
		return nil
	case e.Event == protocol.Stopping:
		return marshal(object{"decision": "block", "reason": text})
	}
	return marshal(h.addContext(text))
}

// addContext is the answer that has the host put text before its model.
func (h Hook) addContext(text string) object {
	return object{"hookSpecificOutput": object{"hookEventName": h.Name, "additionalContext": text}}
}

// Wait returns the notice that should wake the host. It is empty if a later
// hook has taken over, or the host has ended or has no sidecar.
func (h Hook) Wait(ctx context.Context) string {
	if mayWait := descriptors[h.Host].mayWait; h.Subagent != "" || mayWait != nil && !mayWait(h) {
		return ""
	}
	// Of two waits the later one stands, so a sidecar that moves to another name costs one retry.
	retrying := false
	for giveUp := time.Now().Add(sidecarWait); time.Now().Before(giveUp) && running(hostProcess()) && ctx.Err() == nil; {
		// If it moved for another conversation, a retry would move it back.
		rec, _ := h.record()
		if rec.Passing || retrying && h.Conversation != "" && cmp.Or(rec.Conversation, h.Conversation) != h.Conversation {
			return ""
		}
		retrying = rec.Socket != ""
		start := time.Now()
		text, err := h.notice(ctx, protocol.HostWait, protocol.Wait{Session: h.Conversation})
		if err == nil {
			return text
		}
		giveUp = giveUp.Add(time.Since(start))
		time.Sleep(50 * time.Millisecond)
	}
	return ""
}
