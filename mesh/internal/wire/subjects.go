// Package wire fixes what is stored on the broker: subjects, streams, record
// encoding and the permissions that go with them. kinds.go declares each kind of stream, and subjects.go
// what is in them. A change here is a change of the stored format.
package wire

import (
	"strconv"
	"strings"
)

// Prefix starts every subject whose sender must be trusted. Publish permissions
// do not cover reply subjects, so under another prefix a member could have the
// broker itself publish under someone else's name. It refuses replies under "$JS.".
const Prefix = "$JS.EVENT.MM."

// Each function below takes "*" for any argument. The last name in a subject
// is its publisher, and a credential allows only its own name there.

// Mail is direct mail.
func Mail(to, from string) string { return Prefix + "mail." + to + "." + from }

// Answer is the mail that ends a request. The request is in the subject so
// that the broker can refuse a second answer.
func Answer(to, role, request, from string) string {
	return Prefix + "mail." + to + "." + role + "." + request + "." + from
}

// Mailbox matches all of an agent's mail.
func Mailbox(to string) string { return Mail(to, ">") }

// Recipient returns whose mailbox a subject is in, or "".
func Recipient(subject string) string {
	rest, isMail := strings.CutPrefix(subject, Prefix+"mail.")
	if !isMail {
		return ""
	}
	to, _, _ := strings.Cut(rest, ".")
	return to
}

// Post is a channel post.
func Post(channel, from string) string { return Prefix + "chan.post." + channel + "." + from }

// Mention points a member at a post, so that it need not read the channel to find it.
func Mention(to, channel, from string) string {
	return Prefix + "chan.mention." + to + "." + channel + "." + from
}

// Ask is an open anycast request.
func Ask(role, from string) string { return Prefix + "ask." + role + "." + from }

// DeadLetter is a request that used up its tries.
func DeadLetter(role, by string) string { return Prefix + "dead." + role + "." + by }

// Claim is one holder's last word on a request.
func Claim(role, request, by string) string {
	return Prefix + "claim." + role + "." + request + "." + by
}

// Withdrawal is an asker's last word on its request.
func Withdrawal(role, request, by string) string {
	return Prefix + "withdraw." + role + "." + request + "." + by
}

// The kinds of entry in the directory.
const (
	AgentEntry   = "agent"
	RoleEntry    = "role"
	ChannelEntry = "channel"
	// FilesEntry says that an agent has a stream for artifacts.
	FilesEntry = "files"
)

// Entry says that an agent, role or channel exists. An agent's entry is its card.
func Entry(kind, name string) string { return Prefix + "dir." + kind + "." + name }

// Position is how far an agent has read.
func Position(agent string) string { return Prefix + "pos." + agent }

// Copy is an agent's own copy of a message that it cannot read where it is stored.
func Copy(agent, store string) string { return Prefix + "log." + agent + ".copy." + store }

// Key remembers the id that a send with a key returned.
func Key(agent, digest string) string { return Prefix + "log." + agent + ".key." + digest }

// Due reminds an asker of a request's deadline.
func Due(agent string) string { return Prefix + "log." + agent + ".due" }

// Receipt tells a sender what a reader did with its mail.
func Receipt(to, from string) string { return Prefix + "log." + to + ".receipt." + from }

// Piece is one piece of an artifact. Any member can read it, so it is sealed.
func Piece(owner, id, piece string) string { return Prefix + "file." + owner + "." + id + "." + piece }

// Hold keeps an artifact for a message's reader. key is the owner, the artifact and a token, with dots between.
func Hold(key, by string) string { return Prefix + "hold." + key + "." + by }

// Packed remembers which artifact holds a tool call's output. Only its owner can read it.
func Packed(owner, call string) string { return Prefix + "packed." + owner + "." + call }

// An invitation's permissions are fixed when it is written. They allow the four families below
// for every kind and key, so a new kind of state that uses one needs no new invitation.
// Any member may write any kind under its own name: a reader decides whose word counts.

// Shared is state that the whole space may read. The first kind to use it adds it to the subjects of Directory,
// and a RePublish if it wants news. A key is overwritten, never deleted, and goes when its author is forgotten.
func Shared(kind, key, by string) string { return Prefix + "shared." + kind + "." + key + "." + by }

// Own is state that only its owner may read. The first kind to use it adds it to the subjects of FileStream.
func Own(kind, key, owner string) string { return Prefix + "own." + kind + "." + key + "." + owner }

// Addressed is state that only the agent named by to may read. It lies in that agent's LogStream, so it
// is not synced and it ages out. A mailbox cannot hold it: with a subject per key, one sender could fill it.
func Addressed(to, kind, key, by string) string {
	return Prefix + "log." + to + "." + kind + "." + key + "." + by
}

// Signal is not stored. It reaches one running agent, or with Everyone all of them.
func Signal(to, kind, by string) string { return Prefix + "signal." + to + "." + kind + "." + by }

// Everyone addresses a Signal to the whole space. No agent's name has capitals.
const Everyone = "ALL"

// Live is where the broker repeats a subject's messages once they are stored.
// It will not repeat under Prefix, but "$JS." alone keeps forgeries out.
func Live(subject string) string { return "$JS.MM." + strings.TrimPrefix(subject, Prefix) }

// Stored undoes Live.
func Stored(live string) string { return Prefix + strings.TrimPrefix(live, "$JS.MM.") }

// The subjects below are not stored, and nothing on them is trusted.

// Nudge tells a role's holders to look at their queue again.
func Nudge(role string) string { return "MM.nudge." + role }

// RefusedSends is where the broker diverts sends while its disk is full. It is a nudge since
// every credential may publish one, and no role's name has capitals, so no member can listen to it.
var RefusedSends = Nudge("FULL")

// Here is never answered: the broker's "no responders" says that an agent is offline.
// With a sequence as its body it says that the agent's card has changed.
func Here(agent string) string { return "MM.here." + agent }

// Ping asks a running agent how it is.
func Ping(agent string) string { return "MM.ping." + agent }

// Putting is listened on for as long as an artifact is being stored.
func Putting(owner, id string) string { return "MM.putting." + owner + "." + id }

// Replies is the prefix of an agent's reply subjects.
func Replies(agent string) string { return "_IN." + agent }

// Pong is the one kind of reply subject that other agents may publish to.
func Pong(agent, batch, token string) string { return Replies(agent) + ".pong." + batch + "." + token }

// DirectGet reads a batch from any of a stream's replicas.
func DirectGet(stream string) string { return "$JS.API.DIRECT.GET." + stream }

// Info asks for a stream's state.
func Info(stream string) string { return "$JS.API.STREAM.INFO." + stream }

// LeaderGet reads one message from a stream's leader, which is never behind.
func LeaderGet(stream string) string { return "$JS.API.STREAM.MSG.GET." + stream }

// Purge removes a stream's messages below a sequence.
func Purge(stream string) string { return "$JS.API.STREAM.PURGE." + stream }

// Delete removes one message.
func Delete(stream string) string { return "$JS.API.STREAM.MSG.DELETE." + stream }

// Token writes a number as a subject token.
func Token[N ~uint32 | ~uint64](n N) string { return strconv.FormatUint(uint64(n), 10) }

// FromEnd returns a subject's nth token from the end, counting from 0, or "".
func FromEnd(subject string, n int) string {
	for ; n > 0; n-- {
		subject = subject[:max(0, strings.LastIndexByte(subject, '.'))]
	}
	return subject[strings.LastIndexByte(subject, '.')+1:]
}
