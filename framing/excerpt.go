package framing

import (
	"fmt"
	"sort"
	"strings"
	"unicode/utf8"
)

// Head returns the length of the longest start of text, of at most maxLines lines,
// whose Body fits a budget. It ends at a line's end, unless the first line alone is too long.
func Head(text string, maxLines, budget int) int {
	end := 0
	for line := range strings.Lines(text) {
		if maxLines--; maxLines < 0 {
			break
		}
		end += len(line)
	}
	n := longest(text, min(end, budget), 1, func(n int) bool { return Fits(Body(text[:n]), budget) })
	if whole := strings.LastIndexByte(text[:n], '\n') + 1; n < end && whole > 0 {
		return whole
	}
	return n
}

// Tail is Head for the end of a text. It returns where that starts.
func Tail(text string, maxLines, budget int) int {
	start := len(text)
	for ; maxLines > 0 && start > 0; maxLines-- {
		start = strings.LastIndexByte(text[:start-1], '\n') + 1
	}
	between := func(n int) int {
		for skipped := 1; n < len(text) && !utf8.RuneStart(text[n]) && skipped < utf8.UTFMax; skipped++ {
			n++
		}
		return n
	}
	from := max(start, len(text)-budget)
	n := between(from + sort.Search(len(text)-from, func(i int) bool { return Fits(Body(text[between(from+i):]), budget) }))
	if whole := n + strings.IndexByte(text[max(n, 1)-1:], '\n'); n > start && whole >= n && whole < len(text) {
		return whole
	}
	return n
}

// previewLines is the most lines that a tool's output keeps when it is packed.
const previewLines = 2000

// Preview returns a tool's output as it is if it is small, and otherwise whole
// lines of its head and tail, three to one, around a pointer to artifact id.
func Preview(text, id string, budget int) string {
	if len(text) <= budget && strings.Count(strings.TrimSuffix(text, "\n"), "\n") < previewLines {
		return text
	}
	pointer := func(from, to int) string {
		return fmt.Sprintf("[Bytes %d-%d of %d are left out. artifact_retrieve has them: id %s, offset %d.]\n", from, to, len(text), id, from)
	}
	bytes, lines := budget-len(pointer(len(text), len(text))), previewLines-1
	head := 0
	for n := 0; n < lines*3/4; n++ {
		next := head + strings.IndexByte(text[head:], '\n') + 1
		if next == head || next > bytes*3/4 {
			break
		}
		head = next
	}
	tail := len(text)
	for n := 0; n < lines/4 && tail > head; n++ {
		next := strings.LastIndexByte(text[:tail-1], '\n') + 1
		if len(text)-next > bytes/4 {
			break
		}
		tail = next
	}
	return text[:head] + pointer(head, tail) + text[tail:]
}
