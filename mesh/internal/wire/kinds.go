package wire

import (
	"hash/crc32"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/message"
)

// Kind is one kind of stream. Setting up, permissions, caps, backups, repair and forgetting all follow from [Kinds].
// Most new state needs no stream of its own: add a family from subjects.go to the subjects of the kind that it names.
// A new stream is one more entry, at the end, but only later invitations can use it.
type Kind struct {
	// Name is the stream's name. An owner's name follows it, unless the whole space shares the stream.
	Name string
	// Entry is the kind of directory entry whose name owns the stream. It is empty for a shared one.
	Entry string
	// GivesIDs says that its sequences are the ids of messages. Unsynced says that a crash may lose its end.
	GivesIDs, Unsynced bool
	// BackupRound orders a backup. What points at a message is taken before the message, and a
	// request before its end and its answer. So a restored space may repeat something, and skips nothing.
	BackupRound int
	// Loss says what damage costs, unless package recovery can work that out. %s is the owner.
	Loss string

	// mostBytes caps it, or on a smaller disk the diskPart'th part of that.
	mostBytes, diskPart int64
	configure           func(s *jetstream.StreamConfig, owner string, keep time.Duration)
	// allow returns what an agent may publish and subscribe to, given the stream and its owner: the agent, or one of its roles.
	allow func(stream, owner, agent string) (publish, subscribe []string)
}

// Kinds are in the order in which they are set up.
var Kinds = []Kind{
	{
		Name: Posts, GivesIDs: true, BackupRound: 4, Loss: "some posts may be lost", mostBytes: message.MaxPostBytes, diskPart: 8,
		configure: func(s *jetstream.StreamConfig, _ string, keep time.Duration) {
			s.Subjects = []string{Prefix + "chan.>"}
			s.RePublish = &jetstream.RePublish{Source: s.Subjects[0], Destination: Live(s.Subjects[0]), HeadersOnly: true}
			SetKeep(s, keep)
		},
		allow: func(stream, _, agent string) (publish, subscribe []string) {
			return []string{DirectGet(stream), Info(stream), LeaderGet(stream)}, []string{Live(Post("*", "*")), Live(Mention(agent, "*", "*"))}
		},
	},
	{
		Name: Claims, BackupRound: 3, Loss: "requests that were taken or cancelled may be offered again", mostBytes: 256 << 20, diskPart: 32,
		configure: func(s *jetstream.StreamConfig, _ string, keep time.Duration) {
			s.Subjects, s.MaxMsgsPerSubject, s.MaxAge = []string{Claim("*", "*", "*"), Withdrawal("*", "*", "*")}, 1, message.MaxExpiry+keep
		},
		allow: func(stream, _, agent string) (publish, subscribe []string) {
			return []string{Withdrawal("*", "*", agent), DirectGet(stream)}, nil
		},
	},
	{
		Name: Directory, mostBytes: 64 << 20, diskPart: 64,
		configure: func(s *jetstream.StreamConfig, _ string, _ time.Duration) {
			s.Subjects, s.MaxMsgsPerSubject = []string{Entry("*", "*")}, 1
		},
		allow: func(stream, _, agent string) (publish, subscribe []string) {
			return []string{Entry(ChannelEntry, "*"), Entry(AgentEntry, agent), DirectGet(stream), Info(stream), LeaderGet(stream)}, nil
		},
	},
	{
		// It has no cap: a member has one record here, and a refusal would stop it from reading.
		Name: Positions, Unsynced: true, Loss: "messages that were read may come again",
		configure: func(s *jetstream.StreamConfig, _ string, _ time.Duration) {
			s.Subjects, s.MaxMsgsPerSubject, s.MaxMsgSize = []string{Position("*")}, 1, -1
		},
		allow: func(stream, _, agent string) (publish, subscribe []string) {
			return []string{Position(agent), DirectGet(stream) + "." + Position(agent)}, nil
		},
	},
	{
		// It has no age limit, which would drop unread mail: its owner removes what it has read.
		Name: MailStream(""), Entry: AgentEntry, GivesIDs: true, BackupRound: 4, mostBytes: message.MaxMailboxBytes, diskPart: 16,
		configure: func(s *jetstream.StreamConfig, agent string, _ time.Duration) { makeQueue(s, Mailbox(agent)) },
		allow: func(stream, _, agent string) (publish, subscribe []string) {
			return []string{Mail("*", agent), Answer(agent, "*", "*", agent), DirectGet(stream), Info(stream), Purge(stream), getOrDelete(stream)},
				[]string{Live(Mailbox(agent))}
		},
	},
	{
		Name: LogStream(""), Entry: AgentEntry, Unsynced: true, BackupRound: 1, mostBytes: message.MaxMailboxBytes, diskPart: 16,
		Loss: "%s may have lost receipts, reminders of deadlines, and its copies of what it sent",
		configure: func(s *jetstream.StreamConfig, agent string, keep time.Duration) {
			s.Subjects, s.MaxMsgsPerSubject, s.MaxAge = []string{Prefix + "log." + agent + ".>"}, message.DefaultMailbox, max(keep, message.MaxExpiry)
		},
		allow: func(stream, _, agent string) (publish, subscribe []string) {
			return []string{Receipt("*", agent), Copy(agent, "*"), Key(agent, "*"), Due(agent), DirectGet(stream), Info(stream), getOrDelete(stream)}, nil
		},
	},
	{
		Name: RoleStream(""), Entry: RoleEntry, GivesIDs: true, BackupRound: 2, mostBytes: message.MaxMailboxBytes, diskPart: 16,
		configure: func(s *jetstream.StreamConfig, role string, _ time.Duration) {
			makeQueue(s, Ask(role, "*"), DeadLetter(role, "*"))
			s.RePublish = &jetstream.RePublish{Source: Ask(role, ">"), Destination: Live(Ask(role, ">")), HeadersOnly: true}
		},
		allow: func(stream, role, agent string) (publish, subscribe []string) {
			return []string{Claim(role, "*", agent), Answer("*", role, "*", agent), DeadLetter(role, agent), DirectGet(stream), Info(stream), Delete(stream)},
				[]string{Live(Ask(role, "*")), Nudge(role)}
		},
	},
	{
		// The sidecar stops at the quota, which leaves room for the records that hold and free artifacts.
		Name: FileStream(""), Entry: FilesEntry, BackupRound: 5, Loss: "%s may have lost artifacts", mostBytes: message.ArtifactQuota + 256<<20, diskPart: 8,
		configure: func(s *jetstream.StreamConfig, agent string, _ time.Duration) {
			s.Subjects = []string{Piece(agent, "*", "*"), Hold(agent+".*.*", "*"), Packed(agent, "*")}
			s.Discard, s.MaxMsgs, s.MaxMsgsPerSubject = jetstream.DiscardNew, 1_000_000, 1
		},
		allow: func(stream, _, agent string) (publish, subscribe []string) {
			return []string{
				Hold("*.*.*", agent), Piece(agent, "*", "*"), Packed(agent, "*"), Putting(agent, "*"), DirectGet("*") + "." + Piece("*", "*", "*"),
				DirectGet(stream), Info(stream), Purge(stream), getOrDelete(stream),
			}, []string{Putting(agent, "*")}
		},
	},
}

// KindOf returns a stream's kind and owner. The kind has no Name if the stream is not one of meshmail's.
func KindOf(stream string) (kind Kind, owner string) {
	for _, k := range Kinds {
		if owner, ok := strings.CutPrefix(stream, k.Name); ok && (k.Entry == "" && owner == "" || k.Entry != "" && message.ValidName(owner)) {
			return k, owner
		}
	}
	return Kind{}, ""
}

// Config returns the settings of an owner's stream, in a space that keeps messages for the given time.
func (k Kind) Config(owner string, keep time.Duration) jetstream.StreamConfig {
	s := jetstream.StreamConfig{
		Name: k.Name + owner, AllowDirect: true, MaxMsgSize: MaxRecord, Metadata: map[string]string{FormatKey: Token(uint64(StreamVersion))},
	}
	if k.Unsynced {
		s.PersistMode = jetstream.AsyncPersistMode
	}
	k.configure(&s, owner, keep)
	return s
}

// Streams returns the settings of the streams that a directory entry stands for, or with an empty entry and owner of the shared ones.
func Streams(entry, owner string, keep time.Duration) (streams []jetstream.StreamConfig) {
	for _, k := range Kinds {
		if k.Entry == entry {
			streams = append(streams, k.Config(owner, keep))
		}
	}
	return streams
}

// firstKinds counts the kinds that every space has. A space or a backup from before a later kind lacks that.
const firstKinds = 8

// Promised returns the names of the streams that must exist for a directory entry, or with an empty entry and owner for any space.
func Promised(entry, owner string) (names []string) {
	for _, k := range Kinds[:firstKinds] {
		if k.Entry == entry {
			names = append(names, k.Name+owner)
		}
	}
	return names
}

// Layout changes with the streams and subjects of Kinds, so that what was set up under another can be brought up to date.
func Layout() string {
	var subjects []string
	for _, k := range Kinds {
		subjects = append(subjects, k.Config("", 0).Subjects...)
	}
	return Token(crc32.ChecksumIEEE([]byte(strings.Join(subjects, " "))))
}
