// Package stub replaces old tool results in a conversation with short pointers to
// artifacts. It does no I/O: [Parse] the messages, look up the artifact for each of
// [Conversation.CallIDs], and give those to [Conversation.Enforce].
package stub

import (
	"bytes"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/meshmail/meshmail/mesh/message"
)

// Conversation is an Anthropic Messages or OpenAI chat array, with its tool results found.
// It is edited as text, so every byte that is not a stubbed result stays as it was.
type Conversation struct {
	raw      string
	messages int
	results  []result
}

type result struct {
	callID  string
	message int
	errored bool
	// texts are the JSON strings that hold the result's text.
	texts []gjson.Result
}

// Parse finds the tool results in messages, which must be valid JSON.
func Parse(messages []byte) (Conversation, error) {
	c := Conversation{raw: string(bytes.TrimSpace(messages))}
	list := gjson.Parse(c.raw)
	if !list.IsArray() {
		return c, message.Invalid.Errorf(`"messages" must be a list`)
	}
	for _, m := range list.ForEach {
		fields := members(m)
		if fields["role"].Str == "tool" {
			c.add(fields["tool_call_id"], fields)
		} else if fields["role"].Str == "user" && fields["content"].IsArray() {
			for _, block := range fields["content"].ForEach {
				if fields := members(block); fields["type"].Str == "tool_result" {
					c.add(fields["tool_use_id"], fields)
				}
			}
		}
		c.messages++
	}
	return c, nil
}

func members(object gjson.Result) map[string]gjson.Result {
	fields := make(map[string]gjson.Result, 4)
	if object.IsObject() {
		for key, value := range object.ForEach {
			fields[key.Str] = value
		}
	}
	return fields
}

func (c *Conversation) add(callID gjson.Result, fields map[string]gjson.Result) {
	r := result{callID: callID.Str, message: c.messages, errored: fields["is_error"].Type == gjson.True}
	if content := fields["content"]; content.Type == gjson.String {
		r.texts = append(r.texts, content)
	} else if content.IsArray() {
		for _, block := range content.ForEach {
			if fields := members(block); fields["type"].Str == "text" && fields["text"].Type == gjson.String {
				r.texts = append(r.texts, fields["text"])
			}
		}
	}
	c.results = append(c.results, r)
}

// CallIDs returns the call id of each tool result.
func (c Conversation) CallIDs() []string {
	ids := make([]string, len(c.results))
	for i, r := range c.results {
		ids[i] = r.callID
	}
	return ids
}

func (r result) text(separator string) string {
	texts := make([]string, len(r.texts))
	for i, t := range r.texts {
		texts[i] = t.Str
	}
	return strings.Join(texts, separator)
}
