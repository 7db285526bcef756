// Package message holds the words that every other package shares: items,
// names, ids, limits and error codes. It imports only the standard library.
// Start at [Item].
package message

import (
	"fmt"
	"time"
)

// Kind says how a message was addressed.
type Kind string

// The three ways to address a message.
const (
	DM      Kind = "dm"
	Anycast Kind = "anycast"
	Channel Kind = "channel"
)

// Outcome says how an anycast request ended.
type Outcome string

// A holder answers with Done, Failed or Declined; the mesh adds the rest.
const (
	Done      Outcome = "done"
	Failed    Outcome = "failed"
	Declined  Outcome = "declined"
	Cancelled Outcome = "cancelled"
	Expired   Outcome = "expired"
	Dead      Outcome = "dead"
)

// Item is a message as its reader gets it.
type Item struct {
	ID   string `json:"id"`
	Kind Kind   `json:"kind"`
	// From is the sender according to the broker.
	From string `json:"from"`
	// Text is exactly what was sent. It is not safe to print: see package framing.
	Text string `json:"text,omitempty"`
	// Time is when the broker stored the message.
	Time      time.Time `json:"time"`
	Replay    bool      `json:"replay"`
	Mentioned bool      `json:"mentioned"`
	// Redelivered means "you may have seen this".
	Redelivered bool              `json:"redelivered"`
	Deliveries  int               `json:"deliveries"`
	Meta        map[string]string `json:"meta"`

	To      string  `json:"to,omitempty"`
	Role    string  `json:"role,omitempty"`
	Channel string  `json:"channel,omitempty"`
	ReplyTo string  `json:"replyTo,omitempty"`
	Thread  string  `json:"thread,omitempty"`
	Outcome Outcome `json:"outcome,omitempty"`
	Part    *Part   `json:"part,omitempty"`

	Attachments []Attachment `json:"attachments,omitempty"`
	// Depth is how many executor runs led to the message.
	Depth int   `json:"depth,omitempty"`
	Cost  *Cost `json:"cost,omitempty"`
}

// Cost is what a worker says that its answer took.
type Cost struct {
	Tokens int64 `json:"tokens" msgpack:"tokens"`
	// USD is nil if it is unknown.
	USD *float64 `json:"usd" msgpack:"usd"`
	// Where names the CLI, and the machine and folder if it could write.
	Where string `json:"where" msgpack:"where"`
}

// MaxWhere is the longest Where, in bytes.
const MaxWhere = 400

func (c Cost) String() string {
	if c.USD == nil {
		return fmt.Sprintf("%d tokens, price unknown", c.Tokens)
	}
	return fmt.Sprintf("%d tokens, $%.4g", c.Tokens, *c.USD)
}

// Attachment names an artifact that a message carries.
type Attachment struct {
	// ID is the artifact's handle, and so the right to read it.
	ID   string `json:"id" msgpack:"id"`
	Name string `json:"name" msgpack:"name"`
	Size int64  `json:"size" msgpack:"size"`
	// Hold names the record that keeps the artifact while the message is unread.
	Hold string `json:"-" msgpack:"hold,omitempty"`
}

// Part locates an item's text, in bytes, within a message too large for one answer.
type Part struct {
	Of    string `json:"of"`
	Start int    `json:"start"`
	End   int    `json:"end"`
	Total int    `json:"total"`
}

// MessageID is the id of the whole message, for a part too.
func (it Item) MessageID() string {
	if it.Part != nil {
		return it.Part.Of
	}
	return it.ID
}

// Slice returns the item cut down to it.Text[from:to], as a part with its own id.
func (it Item) Slice(from, to int) Item {
	if from == 0 && to == len(it.Text) {
		return it
	}
	p := Part{Of: it.ID, Total: len(it.Text)}
	if it.Part != nil {
		p = *it.Part
	}
	p.Start, p.End = p.Start+from, p.Start+to
	if p.Start > 0 {
		it.Attachments = nil // they come with the first part
	}
	it.ID, it.Text, it.Part = p.id(), it.Text[from:to], &p
	return it
}

// IDs returns the ids of items.
func IDs(items []Item) []string {
	ids := make([]string, len(items))
	for i, it := range items {
		ids[i] = it.ID
	}
	return ids
}
