package faulttest

import (
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
)

// Damage is harm to the only copy of a mesh's storage. It may lose the sends that
// began between From and At, as long as someone is told.
type Damage struct {
	From, At time.Time
	Reports  []Report
}

// Report is one telling of a loss.
type Report struct {
	// Source is where it was found: a reader's answer, a receipt, a log or doctor.
	Source string
	// About is a message's id, or the agent, channel or role that it was sent to.
	About string
}

// damage returns the damage that may have lost a send, or nil.
func (c *checker) damage(s Send) *Damage {
	for i, d := range c.Damages {
		if !s.Began.Before(d.From) && s.Began.Before(d.At) {
			return &c.Damages[i]
		}
	}
	return nil
}

// lost checks that a send which damage lost was reported.
func (c *checker) lost(s Send, d *Damage) {
	c.Lost++
	sources := map[string]bool{}
	for _, r := range d.Reports {
		if (r.About == s.ID || r.About == s.To) && !sources[r.Source] {
			sources[r.Source] = true
			c.Told[r.Source]++
		}
	}
	if len(sources) == 0 {
		c.fail(Reported, "%s %q, id %s, was lost without a word", s.Kind, s.Text, s.ID)
	}
}

// checkReceipt checks that a send's receipt claims no more than happened.
func (c *checker) checkReceipt(s Send, delivered bool) {
	if s.Kind != message.Channel && !delivered && slices.Contains([]mail.State{mail.Read, mail.Replied}, s.Receipt) {
		c.fail(Truthful, "the receipt of %q, id %s, says %s, and nobody was shown it", s.Text, s.ID, s.Receipt)
	}
}

// answered reports whether a reply to a request was stored, or reached its sender.
func (c *checker) answered(request Send) bool {
	return len(c.replies[receipt{request.From, request.ID}]) > 0 ||
		slices.ContainsFunc(c.Sends, func(s Send) bool { return s.ReplyTo == request.ID && s.ID != "" })
}
