//go:build hosts

package hosttest

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
)

// Request is what a host sent its model, in any of the four APIs.
type Request struct {
	Body []byte
	// News is the text of all that follows the model's last words; All, of the whole conversation.
	News, All string
}

// Step is the model's answer: an HTTP Status, a Hang, a call of one of meshmail's
// tools or of the host's own, or else Text.
type Step struct {
	Status    int
	Hang      bool
	Tool, Own string
	Args      map[string]any
	Text      string
	// Namespace is that of a tool of Codex's own that its scripts cannot call.
	Namespace string
	// Tokens, if set, is the conversation's size as told to Gemini CLI, which compacts no short one.
	Tokens int
	// After, if set, holds the answer back until it is closed. Other requests are served meanwhile.
	After <-chan struct{}
}

// Model is a scripted model server on loopback.
type Model struct {
	URL string

	mu       sync.Mutex
	requests []Request
}

type object = map[string]any

// NewModel serves script until the test ends. Its calls do not overlap.
func NewModel(t testing.TB, script func(Request) Step) *Model {
	m := new(Model)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		i := slices.IndexFunc(dialects, func(d dialect) bool { return strings.HasSuffix(r.URL.Path, d.path) })
		if i < 0 {
			// A count of tokens, or Gemini asking for a summary or whether a long turn is a loop.
			step := Step{Text: `{"unproductive_state_analysis":"no","unproductive_state_confidence":0}`}
			if request := parse(body); strings.HasSuffix(r.URL.Path, ":generateContent") && strings.Contains(request.News, "state_snapshot") {
				step, _ = m.ask(request, script)
			}
			answer := gemini(step, "")[0]
			answer["input_tokens"], answer["totalTokens"] = 1, 1
			_, _ = io.WriteString(w, encode(answer))
			return
		}
		step, n := m.ask(parse(body), script)
		if step.After != nil {
			select {
			case <-step.After:
			case <-r.Context().Done():
			}
		}
		switch {
		case step.Hang:
			<-r.Context().Done()
		case step.Status != 0:
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(step.Status)
			_ = json.NewEncoder(w).Encode(object{"type": "error", "error": object{"code": step.Status, "message": http.StatusText(step.Status)}})
		default:
			if step.Args == nil {
				step.Args = object{}
			}
			w.Header().Set("Content-Type", "text/event-stream")
			for _, event := range dialects[i].answer(step, fmt.Sprintf("call_%d_%d", os.Getpid(), n)) {
				if kind, ok := event["type"]; ok {
					_, _ = fmt.Fprintf(w, "event: %s\n", kind)
				}
				_, _ = fmt.Fprintf(w, "data: %s\n\n", encode(event))
			}
		}
	}))
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	m.URL = server.URL
	return m
}

// ask returns the answer to a request, and its number.
func (m *Model) ask(request Request, script func(Request) Step) (Step, int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if sideRequest.Match(request.Body) {
		return Step{Text: "A title"}, len(m.requests)
	}
	m.requests = append(m.requests, request)
	return script(request), len(m.requests) - 1
}

// sideRequest matches what hosts ask a model beside the conversation.
var sideRequest = regexp.MustCompile(`(?i)You are a title generator|generate a concise[^"]{0,60} title|SUGGESTION MODE|naming a coding session`)

// Requests returns the conversation's requests so far.
func (m *Model) Requests() []Request {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.requests)
}

// Saw reports whether any request's news held text.
func (m *Model) Saw(text string) bool {
	return slices.ContainsFunc(m.Requests(), func(r Request) bool { return strings.Contains(r.News, text) })
}

func encode(v any) string {
	data, _ := json.Marshal(v)
	return string(data)
}

func parse(body []byte) Request {
	var lists struct{ Messages, Input, Contents []object }
	_ = json.Unmarshal(body, &lists)
	var news, all []string
	for _, m := range slices.Concat(lists.Messages, lists.Input, lists.Contents) {
		text := texts(m)
		all, news = append(all, text...), append(news, text...)
		if m["role"] == "assistant" || m["role"] == "model" || m["type"] == "function_call" || m["type"] == "custom_tool_call" {
			news = nil
		}
	}
	return Request{body, strings.Join(news, "\n"), strings.Join(all, "\n")}
}

func texts(v any) (found []string) {
	switch v := v.(type) {
	case string:
		// Codex hands its model a tool's whole result as JSON.
		var wrapped object
		if json.Unmarshal([]byte(v), &wrapped) == nil && wrapped["content"] != nil {
			return texts(wrapped)
		}
		return []string{v}
	case []any:
		for _, e := range v {
			found = append(found, texts(e)...)
		}
	case object:
		for _, key := range []string{"content", "parts", "functionResponse", "response", "output", "error", "text", "encrypted_content"} {
			found = append(found, texts(v[key])...)
		}
	}
	return found
}
