package mesh_test

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// limitedMesh returns a home whose broker may store 64 MiB, so that a mailbox holds 4 and the posts 8.
func limitedMesh(t *testing.T) *mt.Mesh {
	m := mt.New(t)
	config, err := m.Keys().ServerConfig(m.Broker().Dir, nil)
	mt.Must(t, err)
	config = regexp.MustCompile(`(?m)^\s*max_file_store.*$`).ReplaceAllString(config, "")
	config = strings.Replace(config, "jetstream {", "jetstream {\n  max_file_store: 64MB", 1)
	ctx, stop := context.WithCancel(context.WithoutCancel(t.Context()))
	ended := make(chan error, 1)
	go func() { ended <- m.Broker().Serve(ctx, config, nil, slog.New(slog.DiscardHandler)) }()
	t.Cleanup(func() { stop(); mt.Must(t, <-ended) })
	mt.Eventually(t, "the broker is up", func() bool { _, up := m.Broker().Running(); return up })
	return m
}

func streamInfo(t *testing.T, op *admin.Operator, name string) *jetstream.StreamInfo {
	stream, err := op.Store.JetStream().Stream(t.Context(), name)
	mt.Must(t, err)
	return stream.CachedInfo()
}

var largeText = strings.Repeat("x", 250_000)

// fill sends large messages until one is refused at the cap, and returns the ids of the rest.
func fill(t *testing.T, from *mt.Agent, to string) (sent []string) {
	for range 20 {
		id, err := from.C.DM(t.Context(), to, largeText)
		if err != nil {
			mt.Contains(t, err.Error(), to+" is full", "limit of 4 MiB")
			return sent
		}
		sent = append(sent, id)
	}
	t.Fatal("the mailbox took more than its cap")
	return nil
}

func TestCapsRefuseMailAndDropNoneUnread(t *testing.T) {
	t.Parallel()
	m := limitedMesh(t)
	alice, bob := m.Start("alice", "--join", "news"), m.Start("bob", "--role", "r")
	sent := fill(t, alice, "bob")
	for range 40 {
		alice.Post("news", largeText)
	}
	if held := streamInfo(t, m.Operator(), wire.Posts).State.Bytes; held > 8<<20 {
		t.Fatalf("the posts take %d bytes", held)
	}
	bob.DM("alice", "still sending")
	var read []string
	for len(read) < len(sent) {
		ids := message.IDs(bob.Read(protocol.Read{Budget: message.MaxBudget}).Shown)
		bob.Ack(ids...)
		read = append(read, ids...)
	}
	mt.Equal(t, read, sent)
	bob.Process.Stop()
	if again := fill(t, alice, "bob"); len(again) != len(sent) {
		t.Fatalf("the mailbox took %d messages when empty, and %d once those were read", len(sent), len(again))
	}
	for range sent {
		alice.Ask("r", largeText)
	}
	alice.Refused("mesh_anycast", client.Args{"role": "r", "text": largeText}, message.Full, "role r is full", "limit of 4 MiB")
}

func TestCapsLeaveALimitedBrokerRoomForEveryAgent(t *testing.T) {
	t.Parallel()
	m := limitedMesh(t)
	op := m.Operator()
	for i := range 20 { // whose caps would come to 160 MiB
		mt.Must(t, op.Provision(t.Context(), fmt.Sprint("a", i), nil, admin.Limits{}))
	}
	m.Run("dm", "a19", "hello", "--as", "a0")
	m.Run("status", "--as", "other", "--space", "other")
}

func TestSpaceWithoutCapsGetsThemAndLosesNothing(t *testing.T) {
	t.Parallel()
	m := limitedMesh(t)
	m.Run("dm", "bob", "read", "--as", "bob")
	m.Run("inbox", "--ack", "--as", "bob")
	op := m.Operator()
	streams, err := op.Store.Streams(t.Context(), "")
	mt.Must(t, err)
	for _, s := range streams {
		s.Config.MaxBytes, s.Config.Metadata = -1, map[string]string{wire.FormatKey: "1"}
		_, err := op.Store.JetStream().UpdateStream(t.Context(), s.Config)
		mt.Must(t, err)
	}
	for range 24 { // 6 MB
		_, err := op.As("alice").Send(t.Context(), mail.Draft{Kind: message.DM, To: "bob", Text: largeText})
		mt.Must(t, err)
	}
	m.Start("bob")
	mt.Eventually(t, "the caps are set", func() bool { return wire.CapacityOf(streamInfo(t, op, wire.Posts).Config).Disk > 0 })
	for _, name := range []string{wire.Posts, wire.Claims, wire.Directory, wire.MailStream("bob"), wire.LogStream("bob")} {
		if s := streamInfo(t, op, name); s.Config.MaxBytes <= int64(s.State.Bytes) {
			t.Errorf("%s has the cap %d, and holds %d bytes", name, s.Config.MaxBytes, s.State.Bytes)
		}
	}
	unread, err := op.Feeds.Count(t.Context(), feed.Mailbox("bob"), 1)
	mt.Must(t, err)
	mt.Equal(t, []int{unread}, []int{24})
}

func TestReadMailGivesWayToAnInvitedSender(t *testing.T) {
	t.Parallel()
	m := shared(t)
	bob := m.Start("bob", "--mailbox-limit", "80")
	alice := mt.New(t).Start("alice", "--creds", invite(m, "alice"))
	unread := []string{alice.DM("bob", "never confirmed")}
	bob.Next()
	for range 8 { // too few for the owner to remove unasked
		alice.DM("bob", "x")
		bob.Drain()
	}
	bob.Process.Stop()
	bob = m.Start("bob")
	for len(unread) < 40 {
		unread = append(unread, alice.DM("bob", "x"))
	}
	alice.Refused("mesh_dm", client.Args{"to": "bob", "text": "x"}, message.Full, "one sender")
	mt.Equal(t, message.IDs(bob.Drain()), unread)
}

func TestTrimReachesBehindUnreadMail(t *testing.T) {
	t.Parallel()
	op := mt.New(t).Operator()
	mt.Must(t, op.Provision(t.Context(), "bob", nil, admin.Limits{Mailbox: 4000}))
	js := op.Store.JetStream()
	// The first two stay unread: one in the subject of later mail, and one that a subject with a wildcard matches.
	subjects := []string{wire.Mail("bob", "ann"), wire.Answer("bob", "r", "1", "eve"), wire.Answer("bob", "r", "*", "eve"), wire.Mail("bob", "ann")}
	for len(subjects) < 1800 {
		subjects = append(subjects, wire.Mail("bob", "alice"))
	}
	for _, subject := range subjects {
		_, err := js.Publish(t.Context(), subject, []byte("x"))
		mt.Must(t, err)
	}
	_, err := op.As("bob").Mail.Trim(t.Context(), feed.Spans{{After: 2, UpTo: 1800}})
	mt.Must(t, err)
	left, err := op.Feeds.CountBySubject(t.Context(), feed.Mailbox("bob"))
	mt.Must(t, err)
	mt.Equal(t, []uint64{left[subjects[0]], left[subjects[1]], left[subjects[2]], left[subjects[4]]}, []uint64{1, 1, 0, 500})
	mt.Equal(t, []uint64{streamInfo(t, op, wire.MailStream("bob")).State.FirstSeq}, []uint64{1})
}

func TestFullArtifactStoreIsNotBlamedOnTheRecipient(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	alice, op := m.Start("alice"), m.Operator()
	file := alice.Send("artifact_put", client.Args{"text": "attached"})
	files := streamInfo(t, op, wire.FileStream("alice"))
	files.Config.MaxBytes = int64(files.State.Bytes)
	_, err := op.Store.JetStream().UpdateStream(t.Context(), files.Config)
	mt.Must(t, err)
	alice.Refused("mesh_dm", client.Args{"to": "alice", "text": "x", "attachments": []string{file}}, message.Full, "artifacts cannot be kept", "MiB")
}
