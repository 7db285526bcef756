package wake

import (
	"fmt"
	"slices"
	"strings"

	"github.com/meshmail/meshmail/framing"
)

// Reminder tells of messages that were cleared by a turn that did not finish.
type Reminder struct {
	Count int `json:"count"`
	// IDs holds the last few.
	IDs []string `json:"ids"`
}

// NewReminder returns the reminder of some messages.
func NewReminder(ids []string) Reminder { return Reminder{len(ids), ids[max(0, len(ids)-20):]} }

func (r Reminder) String() string {
	return fmt.Sprintf("a turn ended early or was interrupted after reading %s, which may be unanswered. mesh_history shows each again by its id: %s.",
		framing.Plural(r.Count, "message"), strings.Join(r.IDs, ", "))
}

// Read records ids that are about to be confirmed before their turn can end, to remind the agent if it fails.
func (h *Host) Read(ids []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.status != "" { // or no event will ever clear the list
		h.read = append(h.read, ids...)
		h.keepReminder()
	}
}

// Unfinished returns the reminder that is owed if the host ends now.
func (h *Host) Unfinished() Reminder {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.unfinished()
}

// Keep has keep called with Unfinished whenever that changes, before the change takes effect. Nil stops it.
func (h *Host) Keep(keep func(Reminder)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.keep = keep
}

// unfinished needs mu, as does keepReminder.
func (h *Host) unfinished() Reminder { return NewReminder(slices.Concat(h.lost, h.read)) }

func (h *Host) keepReminder() {
	if owed := len(h.lost) + len(h.read); h.keep != nil && owed != h.kept {
		h.kept = owed
		h.keep(h.unfinished())
	}
}
