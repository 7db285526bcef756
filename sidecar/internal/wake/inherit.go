package wake

import (
	"context"
	"time"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/inbox"
)

// inheritance is the mail that waited under a name before its conversation began.
type inheritance struct {
	// arrivals is the inbox's count of them when the conversation began.
	arrivals int
}

// Inherit says that a new conversation began at the given time. Wait does not
// wake it for what was already there, which may be meant for an earlier one.
func (h *Host) Inherit(ctx context.Context, began time.Time) {
	state, _ := h.source.State(ctx) // with the broker away, what is known will do
	h.change(func() {
		h.inherited, h.hooks = nil, pacer{} // it has ignored no notice yet
		if state.Waking.Total() > 0 && state.Oldest.Before(began) || len(h.lost) > 0 {
			h.inherited = &inheritance{state.Arrivals}
		}
	})
}

// Adopt undoes Inherit: the conversation is a resumed one, or is already at work.
func (h *Host) Adopt() { h.change(func() { h.inherited = nil }) }

// isAll reports whether nothing has come since. i may be nil, as in describe.
func (i *inheritance) isAll(s inbox.State) bool { return i != nil && s.Arrivals == i.arrivals }

// describe returns what a notice adds about the mail's age.
func (i *inheritance) describe(s inbox.State) string {
	if i == nil || s.Oldest.IsZero() {
		return ""
	}
	return " The oldest came " + framing.Age(time.Since(s.Oldest)) + " ago, before this conversation began, and may be meant for an earlier one."
}
