package stub

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

type object = map[string]any

var long = strings.Repeat("é", 1200)

func backing(texts ...string) Backing {
	b := Backing{ID: "art_x", Tool: "read"}
	for _, text := range texts {
		b.Digests = append(b.Digests, sha256.Sum256([]byte(text)))
	}
	return b
}

func enforce(t interface{ Fatal(...any) }, messages []byte, s Settings, backings map[string]Backing) Result {
	c, err := Parse(messages)
	if err != nil {
		t.Fatal(err)
	}
	result, err := c.Enforce(s, backings, 7)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func TestPolicy(t *testing.T) {
	judged := func(relevant bool, confidence float64) func(*Settings) {
		return func(s *Settings) { s.Relevance = map[string]Verdict{"c": {relevant, confidence}} }
	}
	image := object{"type": "image", "source": "PIXELS"}
	for name, c := range map[string]struct {
		index    int
		block    object
		backings map[string]Backing
		set      func(*Settings)
		want     string
	}{
		"index 5":                    {index: 5, want: "stubbed"},
		"index 6":                    {index: 6, want: "within_recent_window"},
		"irrelevant at 25":           {index: 25, set: judged(false, 0.8), want: "stubbed brain_irrelevant"},
		"irrelevant at 26":           {index: 26, set: judged(false, 0.8), want: "within_recent_window"},
		"irrelevant at 0.79":         {index: 25, set: judged(false, 0.79), want: "within_recent_window"},
		"old and relevant":           {set: judged(true, 1), want: "stubbed"},
		"1,199 characters":           {block: object{"content": long[2:]}, want: "below_min_chars"},
		"no window, index 25":        {index: 25, set: func(s *Settings) { s.PreserveRecentMessages = new(0) }, want: "stubbed"},
		"no window, index 26":        {index: 26, set: func(s *Settings) { s.PreserveRecentMessages = new(0) }, want: "within_recent_window"},
		"with an image":              {block: object{"content": []any{object{"type": "text", "text": long}, image}}, want: "stubbed"},
		"a stub would be no shorter": {block: object{"content": "short"}, set: func(s *Settings) { s.MinChars = new(0) }, want: "below_min_chars"},
		"not what was packed":        {index: 29, block: object{"content": long + "!"}, want: "message_mismatch"},
		"an error":                   {block: object{"is_error": true}, want: "errored_tool_result"},
		"never packed":               {backings: map[string]Backing{}, want: "not_artifact_backed"},
		"no retrieval tool":          {set: func(s *Settings) { s.RetrievalToolAvailable = new(false) }, want: "retrieval_tool_unavailable"},
		"protected":                  {set: func(s *Settings) { s.Protected = []string{"c"} }, want: "hard_constraint_rejected"},
		"expired":                    {backings: map[string]Backing{"c": {Digests: backing(long).Digests}}, want: "missing_artifact_id"},
		"within a batch":             {index: 4, set: func(s *Settings) { s.Batch = 4 }, want: "within_recent_window"},
		"before a batch":             {index: 3, set: func(s *Settings) { s.Batch = 4 }, want: "stubbed"},
	} {
		block := object{"type": "tool_result", "tool_use_id": "c", "content": long}
		maps.Copy(block, c.block)
		messages := slices.Repeat([]object{{"role": "user", "content": "hi"}}, 30)
		messages[c.index] = object{"role": "user", "content": []any{block}}
		raw, _ := json.Marshal(messages)
		s := Settings{Enabled: true, RetrievalToolAvailable: new(true)}
		if c.set != nil {
			c.set(&s)
		}
		if c.backings == nil {
			c.backings = map[string]Backing{"c": backing(long, long[2:], "short")}
		}
		result := enforce(t, raw, s, c.backings)
		item := result.Report.Items[0]
		got := strings.TrimSpace(cmp.Or(item.SkipReason, "stubbed") + " " + item.Advisory)
		if got != c.want || item.Enforced == bytes.Equal(result.Messages, raw) || bytes.Contains(raw, []byte("PIXELS")) != bytes.Contains(result.Messages, []byte("PIXELS")) {
			t.Errorf("%s: got %+v", name, item)
		}
		again := enforce(t, result.Messages, s, c.backings)
		if !bytes.Equal(again.Messages, result.Messages) || again.Report.Items[0].Enforced {
			t.Errorf("%s: a second pass gave %+v", name, again.Report)
		}
		if off := enforce(t, raw, Settings{}, c.backings); !bytes.Equal(off.Messages, raw) {
			t.Errorf("%s: changed while disabled", name)
		}
	}
}

// differences returns the strings of after that are not those of before, and fails if anything else differs.
func differences(t *rapid.T, before, after any) (changed []string) {
	switch b := before.(type) {
	case []any:
		a := after.([]any)
		if len(a) != len(b) {
			t.Fatal("a list's length changed")
		}
		for i := range b {
			changed = append(changed, differences(t, b[i], a[i])...)
		}
	case object:
		a := after.(object)
		if len(a) != len(b) {
			t.Fatal("an object's keys changed")
		}
		for key := range b {
			inner := differences(t, b[key], a[key])
			if changed = append(changed, inner...); len(inner) > 0 && key != "content" && key != "text" {
				t.Fatalf("%s changed", key)
			}
		}
	default:
		if before != after {
			changed = append(changed, after.(string))
		}
	}
	return changed
}

func TestEnforcingChangesOnlyBackedText(t *testing.T) {
	text := rapid.SampledFrom([]string{long, "\"\\\n<" + long, "short", ""})
	call := rapid.SampledFrom([]string{"kept", "gone", "never"})
	content := rapid.Custom(func(t *rapid.T) any {
		block := object{"type": "text", "text": text.Draw(t, "text"), "cache_control": long}
		return rapid.SampledFrom([]any{block["text"], []any{block}, []any{block, object{"type": "image"}, block}, nil, 5.0}).Draw(t, "content")
	})
	messages := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) any {
		id, c := call.Draw(t, "call"), content.Draw(t, "content")
		return rapid.SampledFrom([]any{
			object{"role": "tool", "tool_call_id": id, "content": c, "unknown": []any{long}},
			object{"role": "user", "content": []any{object{"type": "tool_result", "tool_use_id": id, "content": c}, "odd"}},
			object{"role": "assistant", "content": c, "tool_calls": []any{object{"id": id}}}, "odd", nil,
		}).Draw(t, "message")
	}), 0, 20)
	kept := backing(long, "\"\\\n<"+long, long+"\n"+long)
	backings := map[string]Backing{"kept": kept, "gone": {Digests: kept.Digests}}
	rapid.Check(t, func(t *rapid.T) {
		before := append([]any{}, messages.Draw(t, "messages")...)
		raw, _ := json.MarshalIndent(before, " ", rapid.SampledFrom([]string{"", "\t"}).Draw(t, "indent"))
		input := bytes.Clone(raw)
		result := enforce(t, input, Settings{Enabled: true, RetrievalToolAvailable: new(true), PreserveRecentMessages: new(0)}, backings)
		var after any
		if err := json.Unmarshal(result.Messages, &after); err != nil || !bytes.Equal(input, raw) {
			t.Fatalf("the output is broken, or the input changed: %v", err)
		}
		stubs := slices.DeleteFunc(differences(t, before, after), func(s string) bool { return s == "…" })
		enforced := slices.DeleteFunc(result.Report.Items, func(it Item) bool { return !it.Enforced })
		if len(stubs) != len(enforced) || slices.ContainsFunc(enforced, func(it Item) bool { return it.ToolCallID != "kept" }) ||
			slices.ContainsFunc(stubs, func(s string) bool { return !strings.HasSuffix(s, "id art_x]") }) {
			t.Fatalf("the stubs are %q, and the report has %+v", stubs, enforced)
		}
	})
}
