// Package framing turns messages into text that is safe to show and that fits a budget.
// It does no I/O. [Inbox] renders a whole answer. Any other text of a peer's goes through
// [Line] or [Body], which indents it so that it cannot pass for the sidecar's own lines:
//
//	text := "From " + framing.Line(name) + ":\n" + framing.Body(words)
package framing

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

const indent = "  "

// Body returns a peer's text with every line indented and nothing in it that a
// terminal or a model could take for structure.
func Body(text string) string { return indent + neutralise(text, "\n"+indent) }

// Text is Body without the indent, for where something else marks a text's bounds.
func Text(text string) string { return neutralise(text, "\n") }

// Line returns a peer's text made harmless and kept on one line.
func Line(text string) string { return neutralise(text, " ") }

func neutralise(text, lineBreak string) string {
	var out strings.Builder
	copied := 0
	for i := 0; i < len(text); {
		if b := text[i]; b >= ' ' && b < 0x7f || b == '\t' {
			i++
			continue
		}
		r, width := utf8.DecodeRuneInString(text[i:])
		var instead string
		switch {
		case strings.HasPrefix(text[i:], "\r\n"):
			instead, width = lineBreak, 2
		case breaksLine(r):
			instead = lineBreak
		case r == utf8.RuneError && width == 1:
			instead = string(utf8.RuneError)
		case hidden(r):
			instead = fmt.Sprintf("\u27e8U+%04X\u27e9", r)
		}
		if instead != "" {
			if copied == 0 {
				out.Grow(len(text) + len(text)/8)
			}
			out.WriteString(text[copied:i])
			out.WriteString(instead)
			copied = i + width
		}
		i += width
	}
	if copied == 0 {
		return text
	}
	out.WriteString(text[copied:])
	return out.String()
}

// breaksLine holds for whatever a terminal, a browser or Python's splitlines starts a line at.
func breaksLine(r rune) bool {
	return r >= '\n' && r <= '\r' || r >= 0x1c && r <= 0x1e || r == 0x85 || r == 0x2028 || r == 0x2029
}

// hidden holds for characters that act without showing: controls, direction
// overrides, and the tag block, which models read and people cannot see.
func hidden(r rune) bool {
	return unicode.IsControl(r) || r >= 0xe0000 && r <= 0xe007f || r <= 0x2069 && unicode.Is(unicode.Bidi_Control, r)
}

// JSON returns encoded JSON with the same meaning and nothing in it that acts on a terminal.
func JSON(encoded []byte) string {
	var out strings.Builder
	for _, r := range string(encoded) {
		if r < 0x7f || !hidden(r) && !breaksLine(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}
