package meshtools

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/framing/stub"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/tools"
)

// Pack stores a tool's output, and returns its id and what the model should be shown of it.
func (s Session) Pack(ctx context.Context, tool, callID, text string) (id, shown string, err error) {
	if strings.TrimSpace(callID) == "" {
		return "", "", message.Invalid.Errorf("toolCallId is empty")
	}
	tool = cmp.Or(message.MakeName(tool, message.MaxName), "tool")
	info, err := s.Artifacts.Put(ctx, tool, strings.NewReader(text))
	if err != nil {
		return "", "", err
	}
	shown = framing.Preview(text, info.ID, s.Budget)
	return info.ID, shown, s.Artifacts.Remember(ctx, callID, tool, info.ID, text, shown)
}

var settingsShape = tools.NewShape[stub.Settings]("settings")

// Enforce stubs the old results in a conversation that Pack has stored.
func (s Session) Enforce(ctx context.Context, messages, rawSettings json.RawMessage, turnIndex int) (stub.Result, error) {
	settings, err := settingsShape.Decode(rawSettings)
	if err != nil {
		return stub.Result{}, err
	}
	conversation, err := stub.Parse(messages)
	if err != nil {
		return stub.Result{}, err
	}
	var backings map[string]stub.Backing
	if settings.Enabled {
		if backings, err = s.backings(ctx, conversation.CallIDs()); err != nil {
			return stub.Result{}, err
		}
	}
	return conversation.Enforce(settings, backings, turnIndex)
}

// backings also counts as a use of each artifact, which keeps it for as long as a stub may name it.
func (s Session) backings(ctx context.Context, callIDs []string) (map[string]stub.Backing, error) {
	records, err := s.Artifacts.Recall(ctx, callIDs)
	if err != nil {
		return nil, err
	}
	backings := make(map[string]stub.Backing, len(records))
	for callID, record := range records {
		if err := s.Artifacts.Use(ctx, record.Handle); errors.Is(err, message.NotFound) {
			record.Handle = ""
		} else if err != nil {
			return nil, err
		}
		backings[callID] = stub.Backing{ID: record.Handle, Tool: record.Tool, Digests: record.Digests}
	}
	return backings, nil
}
