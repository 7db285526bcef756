package framing

import (
	"fmt"
	"slices"
	"strings"

	"github.com/meshmail/meshmail/mesh/message"
)

// History collects a page of past messages, newest first, and renders it oldest first.
type History struct {
	budget int
	left   size
	blocks []string
	items  []message.Item
	older  bool
}

// NewHistory returns an empty page that will fit a budget.
func NewHistory(budget int) *History {
	return &History{budget: budget, left: room(budget).less(size{100, 110, 1})} // the last line's share
}

// Add puts an item on the page, or reports that the page is full. An item that
// is too large even for an empty page is cut, with a line on how to read on.
func (h *History) Add(it message.Item) bool {
	always := it.Time.Add(2 * stale)
	block := Frame(it, always, h.budget)
	if !h.left.holds(measure(block)) {
		if h.older = len(h.items) > 0; h.older {
			return false
		}
		whole := it
		cut := func(n int) {
			it = whole.Slice(0, n)
			block = Frame(it, always, h.budget) + fmt.Sprintf("\nThe rest: mesh_history with id %q and offset %d.", it.Part.Of, it.Part.End)
		}
		cut(longest(whole.Text, min(h.left.bytes, len(whole.Text)-1), 1, func(n int) bool {
			cut(n)
			return h.left.holds(measure(block))
		}))
	}
	it.Meta = meta(it)
	h.items, h.blocks, h.left = append(h.items, it), append(h.blocks, block), h.left.less(measure(block))
	return true
}

// Finish returns the page's text and items, and the id before which the next page lies, if there is one.
func (h *History) Finish() (text string, items []message.Item, before string) {
	if len(h.items) == 0 {
		return "No messages match.", []message.Item{}, ""
	}
	slices.Reverse(h.items)
	slices.Reverse(h.blocks)
	if h.older {
		before = h.items[0].MessageID()
		h.blocks = append(h.blocks, fmt.Sprintf("There are older messages: ask again with before %q.", before))
	}
	return strings.Join(h.blocks, "\n"), h.items, before
}
