package wire

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/message"
)

// The streams that a space's agents share.
const (
	Posts     = "POSTS"
	Claims    = "CLAIMS"
	Directory = "DIRECTORY"
	Positions = "POSITIONS"
)

// MailStream holds an agent's mail.
func MailStream(agent string) string { return "MAIL_" + agent }

// LogStream holds an agent's copies, keys, deadlines and receipts.
func LogStream(agent string) string { return "LOG_" + agent }

// FileStream holds an agent's artifacts.
func FileStream(agent string) string { return "FILES_" + agent }

// RoleStream holds a role's open requests and dead letters.
func RoleStream(role string) string { return "ROLE_" + role }

// MaxRecord leaves room for an envelope's fields and headers around the longest text.
const MaxRecord = message.MaxText + 32<<10

// FormatKey holds StreamVersion in a stream's metadata.
const FormatKey = "meshmail.format"

// FloorKey holds, in the directory's metadata, the sequence after which a new mailbox or queue starts.
// A restore raises it, since streams that were made after the backup have given out ids.
const FloorKey = "meshmail.floor"

// ForgottenEntry is the kind of directory entry that holds a forgotten agent's last read position.
const ForgottenEntry = "forgotten"

// makeQueue has a stream refuse new messages rather than drop an old one.
func makeQueue(s *jetstream.StreamConfig, subjects ...string) {
	s.Subjects, s.Discard, s.DiscardNewPerSubject, s.Duplicates = subjects, jetstream.DiscardNew, true, message.KeyWindow
	s.RePublish = &jetstream.RePublish{Source: subjects[0], Destination: Live(subjects[0])}
	SetLimit(s, message.DefaultMailbox)
}

// SetLimit caps a mailbox, and each sender at half of it.
func SetLimit(s *jetstream.StreamConfig, limit int) {
	s.MaxMsgs, s.MaxMsgsPerSubject = int64(limit), int64(limit/2)
}

// SetKeep sets how long a stream keeps its messages.
func SetKeep(s *jetstream.StreamConfig, keep time.Duration) {
	s.MaxAge, s.Duplicates = keep, min(keep, message.KeyWindow)
}

// StreamNamed returns the default configuration of a stream, or false if the name is not one of meshmail's.
func StreamNamed(name string) (jetstream.StreamConfig, bool) {
	if kind, owner := KindOf(name); kind.Name != "" {
		return kind.Config(owner, message.DefaultKeep), true
	}
	return jetstream.StreamConfig{}, false
}

// GivesIDs reports whether a stream's sequences are the ids of messages.
func GivesIDs(stream string) bool {
	kind, _ := KindOf(stream)
	return kind.GivesIDs
}

// Response decodes an answer of JetStream's API into result, unless that is nil, or returns its error.
func Response(data []byte, result any) error {
	var failure struct{ Error *jetstream.APIError }
	switch err := json.Unmarshal(data, &failure); {
	case failure.Error != nil:
		return failure.Error
	case err != nil || result == nil:
		return err
	}
	return json.Unmarshal(data, result)
}

// RemovedKey holds, in the metadata of Posts, two sequences between which its start has moved
// because a channel was removed, or a restore skipped ids. Readers would take that move for posts that aged out unread.
const RemovedKey = "meshmail.removed"

// SetRemoved records that no post from first up to before next has aged out.
func SetRemoved(posts *jetstream.StreamConfig, first, next uint64) {
	posts.Metadata[RemovedKey] = fmt.Sprint(first, next)
}

// FirstKept returns the first sequence of a stream that has not aged out.
func FirstKept(s *jetstream.StreamInfo) uint64 {
	var first, next uint64
	if _, err := fmt.Sscan(s.Config.Metadata[RemovedKey], &first, &next); err == nil && s.State.FirstSeq <= next {
		return max(1, min(first, s.State.FirstSeq))
	}
	return max(1, s.State.FirstSeq)
}
