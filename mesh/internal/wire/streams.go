package wire

import (
	"encoding/json"
	"strings"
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

// PersistMode spares two streams their syncs. Losing the newest position repeats
// mail and loses none, and a log only ever lags.
func PersistMode(stream string) jetstream.PersistModeType {
	if stream == Positions || strings.HasPrefix(stream, LogStream("")) {
		return jetstream.AsyncPersistMode
	}
	return jetstream.DefaultPersistMode
}

func stream(name string, subjects ...string) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: name, Subjects: subjects, AllowDirect: true, MaxMsgSize: MaxRecord,
		Metadata: map[string]string{FormatKey: Token(uint64(StreamVersion))}, PersistMode: PersistMode(name),
	}
}

// queue is a stream that refuses new messages rather than drop an old one.
func queue(name string, limit int, subjects ...string) jetstream.StreamConfig {
	s := stream(name, subjects...)
	s.Discard, s.DiscardNewPerSubject, s.Duplicates = jetstream.DiscardNew, true, message.KeyWindow
	s.RePublish = &jetstream.RePublish{Source: subjects[0], Destination: Live(subjects[0])}
	SetLimit(&s, limit)
	return s
}

// SetLimit caps a mailbox, and each sender at half of it.
func SetLimit(s *jetstream.StreamConfig, limit int) {
	s.MaxMsgs, s.MaxMsgsPerSubject = int64(limit), int64(limit/2)
}

// SetKeep sets how long a stream keeps its messages.
func SetKeep(s *jetstream.StreamConfig, keep time.Duration) {
	s.MaxAge, s.Duplicates = keep, min(keep, message.KeyWindow)
}

// SpaceStreams returns the shared streams.
func SpaceStreams(keep time.Duration) []jetstream.StreamConfig {
	posts := stream(Posts, Prefix+"chan.>")
	posts.RePublish = &jetstream.RePublish{Source: posts.Subjects[0], Destination: Live(posts.Subjects[0]), HeadersOnly: true}
	SetKeep(&posts, keep)

	claims := stream(Claims, Claim("*", "*", "*"), Withdrawal("*", "*", "*"))
	claims.MaxMsgsPerSubject, claims.MaxAge = 1, message.MaxExpiry+keep

	directory := stream(Directory, Entry("*", "*"))
	directory.MaxMsgsPerSubject = 1

	positions := stream(Positions, Position("*"))
	positions.MaxMsgsPerSubject, positions.MaxMsgSize = 1, -1

	return []jetstream.StreamConfig{posts, claims, directory, positions}
}

// AgentStreams returns an agent's mailbox and log. The mailbox has no age
// limit, which would drop unread mail: its owner removes what it has read.
func AgentStreams(agent string, limit int, keep time.Duration) []jetstream.StreamConfig {
	log := stream(LogStream(agent), Prefix+"log."+agent+".>")
	log.MaxMsgsPerSubject, log.MaxAge = message.DefaultMailbox, max(keep, message.MaxExpiry)
	return []jetstream.StreamConfig{queue(MailStream(agent), limit, Mailbox(agent)), log}
}

// RoleQueue returns a role's stream.
func RoleQueue(role string) jetstream.StreamConfig {
	s := queue(RoleStream(role), message.DefaultMailbox, Ask(role, "*"), DeadLetter(role, "*"))
	s.RePublish.Source, s.RePublish.Destination, s.RePublish.HeadersOnly = Ask(role, ">"), Live(Ask(role, ">")), true
	return s
}

// Files returns the stream of an agent's artifacts.
func Files(agent string) jetstream.StreamConfig {
	s := stream(FileStream(agent), Piece(agent, "*", "*"), Hold(agent+".*.*", "*"), Packed(agent, "*"))
	s.Discard, s.MaxMsgs, s.MaxMsgsPerSubject = jetstream.DiscardNew, 1_000_000, 1
	return s
}

// StreamNamed returns the default configuration of a stream, or false if the name is not one of meshmail's.
func StreamNamed(name string) (jetstream.StreamConfig, bool) {
	all := SpaceStreams(message.DefaultKeep)
	if _, owner, _ := strings.Cut(name, "_"); message.ValidName(owner) {
		all = append(AgentStreams(owner, message.DefaultMailbox, message.DefaultKeep), RoleQueue(owner), Files(owner))
	}
	for _, s := range all {
		if s.Name == name {
			return s, true
		}
	}
	return jetstream.StreamConfig{}, false
}

// GivesIDs reports whether a stream's sequences are the ids of messages.
func GivesIDs(stream string) bool {
	return stream == Posts || strings.HasPrefix(stream, MailStream("")) || strings.HasPrefix(stream, RoleStream(""))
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
