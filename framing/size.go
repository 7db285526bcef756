package framing

import (
	"fmt"
	"sort"
	"strings"
	"unicode/utf8"
)

// size is a text's cost in each of the ways that hosts measure one.
type size struct{ bytes, escaped, lines int }

// room returns what a budget allows: its bytes, a fifth more once escaped as a
// JSON string, and a line for every 18 bytes.
func room(budget int) size { return size{budget, budget + budget/5 - len(`""`), budget / 18} }

// escapes is how many bytes JSON adds to each byte, with the strictest common encoder.
var escapes = func() (extra [256]uint8) {
	for b := range ' ' {
		extra[b] = 5
	}
	extra['<'], extra['>'], extra['&'] = 5, 5, 5
	extra['"'], extra['\\'], extra['\n'], extra['\t'] = 1, 1, 1, 1
	return extra
}()

// measure returns the size of a block of whole lines, the break after its last included.
func measure(block string) size {
	s := size{len(block) + 1, len(block) + 2, strings.Count(block, "\n") + 1}
	for i := range len(block) {
		s.escaped += int(escapes[block[i]])
	}
	return s
}

func (s size) less(t size) size {
	return size{s.bytes - t.bytes, s.escaped - t.escaped, s.lines - t.lines}
}

func (s size) holds(t size) bool {
	return t.bytes <= s.bytes && t.escaped <= s.escaped && t.lines <= s.lines
}

// Fits reports whether a finished text is within a budget.
func Fits(text string, budget int) bool {
	return len(text) <= budget && room(budget).holds(measure(text).less(size{1, 2, 0}))
}

// longest returns the greatest n for which fits(n) holds, with text[:n] ending
// between characters, to within step bytes. It is 0 if there is none.
func longest(text string, most, step int, fits func(n int) bool) int {
	whole := func(n int) int {
		for at := n; at > n-utf8.UTFMax && at >= 0 && at < len(text); at-- {
			if utf8.RuneStart(text[at]) {
				return at
			}
		}
		return n // the end, or bytes that are no character
	}
	most = max(0, min(most, len(text)))
	return whole(step * sort.Search(most/step, func(n int) bool { return !fits(whole(step * (n + 1))) }))
}

// Clip cuts a text of the sidecar's own down to a budget.
func Clip(text string, budget int) string {
	const cut = " … (cut to fit)"
	if Fits(text, budget) {
		return text
	}
	return text[:longest(text, budget, 1, func(n int) bool { return Fits(text[:n]+cut, budget) })] + cut
}

// List returns a heading and as many rows as fit, and counts the rest.
func List(heading string, rows []string, budget int) string {
	rest := func(n int) string { return fmt.Sprintf("… and %d more that do not fit.", n) }
	left := room(budget).less(measure(heading)).less(measure(rest(len(rows))))
	lines := []string{heading}
	for i, row := range rows {
		cost := measure(row)
		if !left.holds(cost) {
			lines = append(lines, rest(len(rows)-i))
			break
		}
		lines, left = append(lines, row), left.less(cost)
	}
	return strings.Join(lines, "\n")
}
