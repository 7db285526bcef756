//go:build hosts

package hosttest

import "cmp"

// dialect is one model API's way of streaming a Step.
type dialect struct {
	path   string
	answer func(step Step, id string) []object
}

var dialects = []dialect{
	{"/messages", anthropic}, {"/responses", responses}, {"/chat/completions", chat}, {":streamGenerateContent", gemini},
}

// Every answer reports this usage.
const (
	InputTokens  = 100
	OutputTokens = 7
)

func (s Step) name(prefix string) string {
	if s.Tool != "" {
		return prefix + s.Tool
	}
	return s.Own
}

func anthropic(s Step, id string) []object {
	block, delta, stop := object{"type": "text", "text": ""}, object{"type": "text_delta", "text": s.Text}, "end_turn"
	if name := s.name("mcp__meshmail__"); name != "" {
		block, stop = object{"type": "tool_use", "id": "toolu_" + id, "name": name, "input": object{}}, "tool_use"
		delta = object{"type": "input_json_delta", "partial_json": encode(s.Args)}
	}
	return []object{
		{"type": "message_start", "message": object{
			"id": "msg_" + id, "type": "message", "role": "assistant", "model": "claude-sonnet-4-5", "content": []any{},
			"usage": object{"input_tokens": InputTokens, "output_tokens": 0},
		}},
		{"type": "content_block_start", "index": 0, "content_block": block},
		{"type": "content_block_delta", "index": 0, "delta": delta},
		{"type": "content_block_stop", "index": 0},
		{"type": "message_delta", "delta": object{"stop_reason": stop}, "usage": object{"output_tokens": OutputTokens}},
		{"type": "message_stop"},
	}
}

func responses(s Step, id string) []object {
	item := object{"type": "message", "role": "assistant", "id": "msg_" + id, "content": []object{{"type": "output_text", "text": s.Text}}}
	if s.Namespace != "" {
		item = object{"type": "function_call", "call_id": id, "namespace": s.Namespace, "name": s.Own, "arguments": encode(s.Args)}
	} else if name := s.name("mcp__meshmail__"); name != "" {
		args := encode(s.Args)
		if raw, ok := s.Args["raw"]; ok { // for a tool that takes a string
			args = encode(raw)
		}
		item = object{"type": "custom_tool_call", "call_id": id, "name": "exec", "input": "text(await tools." + name + "(" + args + "))"}
	}
	usage := object{"input_tokens": InputTokens, "output_tokens": OutputTokens, "total_tokens": InputTokens + OutputTokens}
	return []object{
		{"type": "response.created", "response": object{"id": id}},
		{"type": "response.output_item.done", "item": item},
		{"type": "response.completed", "response": object{"id": id, "usage": usage}},
	}
}

func chat(s Step, id string) []object {
	delta, stop := object{"role": "assistant", "content": s.Text}, "stop"
	if name := s.name("meshmail_"); name != "" {
		call := object{"index": 0, "id": id, "type": "function", "function": object{"name": name, "arguments": encode(s.Args)}}
		delta, stop = object{"role": "assistant", "tool_calls": []object{call}}, "tool_calls"
	}
	return []object{
		{"id": id, "choices": []object{{"index": 0, "delta": delta}}},
		{
			"id": id, "choices": []object{{"index": 0, "delta": object{}, "finish_reason": stop}},
			"usage": object{"prompt_tokens": InputTokens, "completion_tokens": OutputTokens},
		},
	}
}

func gemini(s Step, _ string) []object {
	part := object{"text": s.Text}
	if name := s.name("mcp_meshmail_"); name != "" {
		part = object{"functionCall": object{"name": name, "args": s.Args}}
	}
	return []object{{
		"candidates":    []object{{"content": object{"role": "model", "parts": []object{part}}, "finishReason": "STOP"}},
		"usageMetadata": object{"promptTokenCount": cmp.Or(s.Tokens, InputTokens), "candidatesTokenCount": OutputTokens, "totalTokenCount": InputTokens + OutputTokens},
	}}
}
