package stub

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/meshmail/meshmail/mesh/message"
)

// Settings is the policy for one turn.
type Settings struct {
	Enabled                bool  `json:"enabled,omitempty"`
	PreserveRecentMessages *int  `json:"preserveRecentMessages,omitempty" min:"0"`
	MinChars               *int  `json:"minChars,omitempty" min:"0"`
	RetrievalToolAvailable *bool `json:"retrievalToolAvailable,omitempty"`
	// Protected holds the call ids whose results a hard constraint keeps.
	Protected []string           `json:"protected,omitempty"`
	Relevance map[string]Verdict `json:"relevance,omitempty"`
	// Batch moves the window's edge only every so many messages, so that a prompt cache stays valid in between.
	Batch int `json:"batch,omitempty" min:"1"`
}

// Validate refuses a confidence given in percent, which would pass for certainty.
func (s Settings) Validate() error {
	for callID, v := range s.Relevance {
		if v.Confidence < 0 || v.Confidence > 1 {
			return message.Invalid.Errorf("the confidence for %s must be from 0 to 1", message.Quote(callID))
		}
	}
	return nil
}

// Verdict is someone's judgement of a result. It can only bring a stub forward.
type Verdict struct {
	Relevant   bool    `json:"relevant"`
	Confidence float64 `json:"confidence"`
}

const (
	defaultRecent   = 24
	defaultMinChars = 1200
	// alwaysRecent messages stand whatever the settings say.
	alwaysRecent = 4
	sureEnough   = 0.8
)

// Backing is the artifact that holds a tool call's output.
type Backing struct {
	// ID is empty if the artifact is gone.
	ID, Tool string
	// Digests are the SHA-256 of the texts that it can stand in for.
	Digests [][32]byte
}

// Result is an enforced conversation.
type Result struct {
	Messages json.RawMessage `json:"messages"`
	Report   Report          `json:"report"`
}

// Report says what became of each tool result.
type Report struct {
	TurnIndex int    `json:"turnIndex"`
	Items     []Item `json:"items"`
}

// Item is one tool result's fate.
type Item struct {
	ToolCallID    string `json:"toolCallId"`
	MessageIndex  int    `json:"messageIndex"`
	Enforced      bool   `json:"enforced"`
	Action        string `json:"action,omitempty"`
	ArtifactID    string `json:"artifactId,omitempty"`
	OriginalChars int    `json:"originalChars,omitempty"`
	SkipReason    string `json:"skipReason,omitempty"`
	Advisory      string `json:"advisory,omitempty"`
}

const stubStart = "[Old output of "

func pointer(b Backing, chars int) string {
	return fmt.Sprintf("%s%q, %d characters, is left out. artifact_retrieve has it: id %s]", stubStart, b.Tool, chars, b.ID)
}

// Enforce returns the conversation with its old, artifact-backed results stubbed.
func (c Conversation) Enforce(s Settings, backings map[string]Backing, turnIndex int) (Result, error) {
	result := Result{json.RawMessage(c.raw), Report{turnIndex, []Item{}}}
	if !s.Enabled {
		return result, nil
	}
	if s.RetrievalToolAvailable == nil {
		return result, message.Invalid.Errorf(`settings: missing key "retrievalToolAvailable", which has no default`)
	}
	p := policy{Settings: s, floor: c.messages - alwaysRecent, protected: map[string]bool{}}
	p.edge = c.messages - max(alwaysRecent, *cmp.Or(s.PreserveRecentMessages, new(defaultRecent)))
	p.edge -= p.edge % max(1, s.Batch)
	for _, id := range s.Protected {
		p.protected[id] = true
	}
	out, copied := result.Messages[:0], 0
	for _, r := range c.results {
		backing, backed := backings[r.callID]
		item := p.judge(r, backing, backed)
		if result.Report.Items = append(result.Report.Items, item); !item.Enforced {
			continue
		}
		text := pointer(backing, item.OriginalChars)
		for _, old := range r.texts {
			quoted, _ := json.Marshal(text)
			out = append(append(out, c.raw[copied:old.Index]...), quoted...)
			// A later block stays, for its other fields, and providers refuse an empty one.
			copied, text = old.Index+len(old.Raw), "…"
		}
	}
	out = append(out, c.raw[copied:]...)
	result.Messages = out
	return result, nil
}

type policy struct {
	Settings
	// Messages from edge on are recent, and from floor on even if judged irrelevant.
	edge, floor int
	protected   map[string]bool
}

func (p policy) judge(r result, b Backing, backed bool) Item {
	item := Item{ToolCallID: r.callID, MessageIndex: r.message}
	text := r.text("\n")
	holds := func(text string) bool { return slices.Contains(b.Digests, sha256.Sum256([]byte(text))) }
	mismatch := backed && !holds(text) && (len(r.texts) < 2 || !holds(r.text("")))
	stubbed := strings.HasPrefix(text, stubStart) && len(text) < defaultMinChars
	verdict, judged := p.Relevance[r.callID]
	irrelevant := judged && !verdict.Relevant && verdict.Confidence >= sureEnough
	chars := utf8.RuneCountInString(text)
	switch {
	case mismatch && !stubbed:
		item.SkipReason = "message_mismatch"
	case r.message >= p.floor || r.message >= p.edge && !irrelevant:
		item.SkipReason = "within_recent_window"
	case r.errored:
		item.SkipReason = "errored_tool_result"
	case stubbed:
		item.SkipReason = "already_stubbed_or_packed"
	case !backed:
		item.SkipReason = "not_artifact_backed"
	case !*p.RetrievalToolAvailable:
		item.SkipReason = "retrieval_tool_unavailable"
	case p.protected[r.callID]:
		item.SkipReason = "hard_constraint_rejected"
	case b.ID == "":
		item.SkipReason = "missing_artifact_id"
	case chars < *cmp.Or(p.MinChars, new(defaultMinChars)) || chars < utf8.RuneCountInString(pointer(b, chars))+len(r.texts):
		item.SkipReason = "below_min_chars"
	default:
		item.Enforced, item.Action, item.ArtifactID, item.OriginalChars = true, "artifact_stub", b.ID, chars
		if r.message >= p.edge {
			item.Advisory = "brain_irrelevant"
		}
	}
	return item
}
