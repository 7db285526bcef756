package tools

import (
	"encoding/json"
	"strings"
	"testing"
)

type sampleArgs struct {
	Text  string   `json:"text"`
	Count int      `json:"count,omitempty" min:"0" max:"9"`
	Names []string `json:"names,omitempty"`
}

func TestArgumentsAreDecodedOrRefusedWithTheCause(t *testing.T) {
	shape := NewShape[sampleArgs]("sample")
	for raw, want := range map[string]string{
		`{"text": "a\n\ud83d\ude00"}`:       `{"text":"a\n😀"}`,
		`{"text": "\\ud800", "count": 5.0}`: `{"text":"\\ud800","count":5}`,
		`{"text": "first", "text": "last"}`: `{"text":"last"}`,
		`{"text": "", "names": ["a"]}`:      `{"text":"","names":["a"]}`,
		`{"text": "\ud800"}`:                `"text" is not valid UTF-8`,
		"{\"text\": \"\xff\"}":              `"text" is not valid UTF-8`,
		`{"text": "", "names": ["\uDC00"]}`: `"names" is not valid UTF-8`,
		`{"text": "", "count": 1e999}`:      `"count" must be a whole number from 0 to 9`,
		`{"text": "", "count": 1.5}`:        `"count" must be a whole number from 0 to 9`,
		`{"text": null}`:                    `"text" must be a string`,
		`{"Text": ""}`:                      `missing key "text"; unknown key "Text"`,
		`null`:                              `missing key "text"`,
		``:                                  `missing key "text"`,
		`["text"]`:                          "must be a JSON object",
		`{"text": "a"`:                      "must be a JSON object",
	} {
		args, err := shape.Decode(json.RawMessage(raw))
		got, _ := json.Marshal(args)
		if err != nil {
			got = []byte(err.Error())
		}
		if !strings.Contains(string(got), want) {
			t.Errorf("%s gave %s, want %s", raw, got, want)
		}
	}
}

func BenchmarkDecode(b *testing.B) {
	const line = "the build \"failed\" because a test of parse(input) returned nil, so we retry\n"
	shape := NewShape[sampleArgs]("sample")
	for name, size := range map[string]int{"1KiB": 1 << 10, "200KiB": 200 << 10} {
		raw, _ := json.Marshal(sampleArgs{Text: strings.Repeat(line, size/len(line)), Count: 1})
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if _, err := shape.Decode(raw); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
