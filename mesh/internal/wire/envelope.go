package wire

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/meshmail/meshmail/mesh/message"
)

// Version is the format of every stored record, each the msgpack array [Version, body].
const Version = 1

// ErrNewer marks a record that a later release wrote. It must be left as it is.
var ErrNewer = errors.New("written by a newer meshmail: upgrade this one")

// Encode returns body as a stored record.
func Encode(body any) []byte {
	var buf bytes.Buffer
	enc := msgpack.GetEncoder()
	defer msgpack.PutEncoder(enc)
	enc.Reset(&buf)
	enc.UseCompactInts(true)
	if err := enc.Encode([]any{Version, body}); err != nil {
		panic(err) // only a type that msgpack cannot encode gets here
	}
	return buf.Bytes()
}

// Decode reads a stored record into body.
func Decode(data []byte, body any) error {
	dec := msgpack.GetDecoder()
	defer msgpack.PutDecoder(dec)
	dec.Reset(bytes.NewReader(data))
	// Skipping an unknown field would recurse as deep as a sender cares to nest it.
	dec.DisallowUnknownFields(true)
	if n, err := dec.DecodeArrayLen(); err != nil || n != 2 {
		return errors.New("not a meshmail record")
	}
	switch version, err := dec.DecodeInt(); {
	case err != nil || version < 1:
		return errors.New("the record has no version")
	case version > Version:
		return ErrNewer
	}
	return dec.Decode(body)
}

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
