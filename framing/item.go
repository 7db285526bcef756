package framing

import (
	"fmt"
	"strings"
	"time"

	"github.com/meshmail/meshmail/mesh/message"
)

// stale is the age from which a label says when its message was sent.
const stale = 10 * time.Minute

// Label returns the line that stands above a message. It names the time of
// sending if that was well before now.
func Label(it message.Item, now time.Time) string {
	var b strings.Builder
	add := func(before, value string) {
		if value != "" {
			b.WriteString(before)
			b.WriteString(Line(value))
		}
	}
	add("[", it.ID)
	add("] ", string(it.Kind))
	add(" #", it.Channel)
	add(" for ", it.Role)
	add(" from ", it.From)
	add(" to ", it.To)
	add(", re ", it.ReplyTo)
	add(", ", string(it.Outcome))
	if it.Mentioned {
		b.WriteString(", mentions you")
	}
	if it.Replay {
		b.WriteString(", replay")
	}
	if it.Redelivered {
		b.WriteString(", redelivered")
	}
	if p := it.Part; p != nil {
		fmt.Fprintf(&b, ", bytes %d-%d of %d", p.Start, p.End, p.Total)
	}
	if now.Sub(it.Time) > stale {
		b.WriteString(it.Time.UTC().Format(", 2006-01-02 15:04Z"))
	}
	return b.String()
}

// Frame returns a message under its label, with its attachments if they take no more than a third of the budget.
func Frame(it message.Item, now time.Time, budget int) string {
	var attached string
	for _, a := range it.Attachments {
		attached += fmt.Sprintf("\nAttached: %s, %d bytes, named %q", Line(a.ID), a.Size, Line(a.Name))
	}
	if attached != "" && !Fits(attached, budget/3) {
		attached = fmt.Sprintf("\nAttached: %s, too many to list in this budget", Plural(len(it.Attachments), "artifact"))
	}
	if it.Cost != nil && (it.Part == nil || it.Part.Start == 0) {
		attached += Clip(fmt.Sprintf("\nCost, by its sender's word: %s, %q", it.Cost, Line(it.Cost.Where)), 450)
	}
	return Label(it, now) + "\n" + Body(it.Text) + attached
}

// meta returns an item's routing context, for a host that wraps messages in a tag of its own.
func meta(it message.Item) map[string]string {
	meta := make(map[string]string, 4)
	for _, kv := range [...][2]string{
		{"id", it.ID}, {"kind", string(it.Kind)}, {"from", it.From}, {"role", it.Role}, {"channel", it.Channel},
		{"reply_to", it.ReplyTo}, {"thread", it.Thread}, {"outcome", string(it.Outcome)},
	} {
		if kv[1] != "" {
			meta[kv[0]] = Line(kv[1])
		}
	}
	return meta
}

// Age writes a duration in its largest units.
func Age(d time.Duration) string {
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%ds", max(0, d/time.Second))
	case d < time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh%02dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%dd", d/(24*time.Hour))
}

// Plural writes a count with its noun.
func Plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
