package wire

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/meshmail/meshmail/mesh/message"
)

// Envelope is a message as it is stored. Its id and time are the broker's.
type Envelope struct {
	From     string          `msgpack:"from"`
	Text     string          `msgpack:"text"`
	Mentions []string        `msgpack:"mentions,omitempty"`
	ReplyTo  string          `msgpack:"reply_to,omitempty"`
	Thread   string          `msgpack:"thread,omitempty"`
	Outcome  message.Outcome `msgpack:"outcome,omitempty"`
	Quiet    bool            `msgpack:"quiet,omitempty"`
	// Expires is how long after it was stored a request may still be claimed.
	Expires time.Duration `msgpack:"expires,omitempty"`

	Attachments []message.Attachment `msgpack:"attachments,omitempty"`
	Depth       int                  `msgpack:"depth,omitempty"`
	Cost        *message.Cost        `msgpack:"cost,omitempty"`
}

// Schema implements Record.
func (Envelope) Schema() Schema { return EnvelopeSchema }

var outcomes = []message.Outcome{"", message.Done, message.Failed, message.Cancelled, message.Expired, message.Dead}

// Open decodes the envelope that the broker says came from sender, and checks
// every field that will be shown outside the message's body.
func Open(data []byte, sender string) (Envelope, error) {
	var e Envelope
	if err := Decode(data, &e); err != nil {
		return Envelope{}, err
	}
	switch {
	case e.From != sender || !message.ValidName(sender):
		return Envelope{}, fmt.Errorf("sent by %s in another's name", message.Quote(sender))
	case !optionalID(e.ReplyTo) || !optionalID(e.Thread) || !slices.Contains(outcomes, e.Outcome):
		return Envelope{}, errors.New("malformed reply fields")
	case len(e.Attachments) > message.MaxAttachments || slices.ContainsFunc(e.Attachments, malformed):
		return Envelope{}, errors.New("malformed attachments")
	case e.Depth < 0 || e.Cost != nil && (len(e.Cost.Where) > message.MaxWhere || e.Cost.USD != nil && !(*e.Cost.USD >= 0 && *e.Cost.USD < 1e9)):
		return Envelope{}, errors.New("malformed depth or cost")
	}
	return e, message.CheckText(e.Text)
}

var handle, hold = regexp.MustCompile(`^art_[a-z0-9_-]+$`), regexp.MustCompile(`^([\w-]+\.\w+\.\w+)?$`)

func malformed(a message.Attachment) bool {
	return len(a.ID)+len(a.Hold) > 256 || !handle.MatchString(a.ID) || !hold.MatchString(a.Hold) || len(a.Name) > message.MaxArtifactName || !utf8.ValidString(a.Name)
}

func optionalID(id string) bool {
	if id == "" {
		return true
	}
	ref, err := message.ParseID(id)
	return err == nil && ref.ID() == id
}
