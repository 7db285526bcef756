package protocol

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/creachadair/jrpc2"

	"github.com/meshmail/meshmail/tools"
)

type script struct {
	io.Reader
	bytes.Buffer
}

func (s *script) Read(p []byte) (int, error) { return s.Reader.Read(p) }
func (*script) Close() error                 { return nil }

func depth(v any) (deepest int) {
	var children []any
	switch v := v.(type) {
	case []any:
		children = v
	case map[string]any:
		children = slices.Collect(maps.Values(v))
	default:
		return 0
	}
	for _, child := range children {
		deepest = max(deepest, depth(child))
	}
	return deepest + 1
}

// Every line that is not blank is either passed on, sound, or answered with an error.
func FuzzRequests(f *testing.F) {
	f.Add([]byte(`{"jsonrpc":"2.0","id":1,"method":"inbox/read","params":{"budget":2000,"omit":"text"}}` + "\r\n\n[1]"))
	f.Add([]byte("\xff\n" + strings.Repeat("[", 65) + strings.Repeat("]", 65) + "\n\"" + strings.Repeat("{", 99) + `\""`))
	shape := tools.NewShape[Read](InboxRead)
	f.Fuzz(func(t *testing.T, input []byte) {
		conn := &script{Reader: bytes.NewReader(input)}
		lines, unaccounted := NewLines(conn), 0
		for line := range bytes.Lines(input) {
			if len(bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff")))) > 0 {
				unaccounted++
			}
		}
		for line, err := lines.RecvRequest(); err == nil; line, err = lines.RecvRequest() {
			unaccounted--
			var value any
			if !utf8.Valid(line) || json.Unmarshal(line, &value) == nil && depth(value) > MaxDepth {
				t.Fatalf("passed on %q", line)
			}
			requests, _ := jrpc2.ParseRequests(line)
			for _, r := range requests {
				read, err := shape.Decode(r.Params)
				if err == nil && (read.Budget != 0 && read.Budget < 2000 || read.WaitMs < 0) || err != nil && strings.ContainsAny(err.Error(), "\r\n") {
					t.Fatalf("%q gave %+v, %v", r.Params, read, err)
				}
			}
		}
		for answer := range bytes.Lines(conn.Bytes()) {
			if unaccounted--; !json.Valid(answer) {
				t.Fatalf("answered %q", answer)
			}
		}
		if unaccounted != 0 {
			t.Fatalf("%d lines are unaccounted for", unaccounted)
		}
	})
}
