package sidecar_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

func TestLeasedPostsDoNotKeepMailOut(t *testing.T) {
	var joins []string
	for i := range 7 {
		joins = append(joins, "--join", fmt.Sprint("c", i))
	}
	_, alice, bob := pair(t, joins...)
	flood(t, 160, func(i int) (string, error) {
		return alice.C.Post(t.Context(), fmt.Sprint("c", i%7), strings.Repeat("x", 250_000))
	})
	var leased []string
	for answer := (protocol.ReadResult{}); !strings.Contains(answer.Text, "confirm some to read on"); {
		answer = bob.Read(protocol.Read{Budget: message.MaxBudget, Limit: 12})
		if leased = append(leased, message.IDs(answer.Shown)...); len(leased) == 160 {
			t.Fatal("40 MB were leased at once")
		}
	}
	urgent := alice.DM("bob", "urgent")
	mt.Equal(t, message.IDs(bob.Read(protocol.Read{Budget: message.MinBudget}).Shown), []string{urgent})

	bob.Ack(leased...)
	if rest := bob.Read(protocol.Read{Budget: message.MaxBudget, Limit: 1}); len(leased)+1+rest.Held != 160 {
		t.Fatalf("%d were read and %d are held", len(leased)+len(rest.Shown), rest.Held)
	}
}

func TestMailComesAheadOfOlderRequests(t *testing.T) {
	_, alice, bob := pair(t, "--role", "worker")
	request, dm := alice.Ask("worker", "job"), alice.DM("bob", "mail")
	mt.Equal(t, []string{bob.Next().ID, bob.Next().ID}, []string{dm, request})
}

func TestMailIsReadWhileARoleAndTheChannelsAreGone(t *testing.T) {
	m, alice, bob := pair(t, "--role", "sound", "--role", "gone", "--join", "news")
	bob.Process.Stop()
	sent := []string{alice.DM("bob", "mail"), alice.Ask("sound", "job")}
	for _, stream := range []string{"ROLE_gone", "POSTS"} {
		mt.Must(t, m.Operator().Store.JetStream().DeleteStream(t.Context(), stream))
	}
	answer := m.Start("bob", "--role", "sound", "--role", "gone").Read(protocol.Read{Peek: true})
	mt.Equal(t, message.IDs(answer.Shown), sent)
	mt.Contains(t, answer.Text, "the requests of role gone cannot be read", "channels cannot be read")
}

// missedPost returns a sender and a running reader, whose one unread post has aged out.
func missedPost(t *testing.T) (m *mt.Mesh, alice, bob *mt.Agent) {
	m, alice, bob = pair(t, "--join", "news", "--keep", "1s")
	alice.Post("news", "soon gone")
	mt.Eventually(t, "the post ages out", func() bool {
		return !strings.Contains(alice.Call("mesh_history", client.Args{"channel": "news"}, nil), "soon gone")
	})
	return m, alice, bob
}

func TestPostsThatAgeOutUnderARunningSidecarAreReported(t *testing.T) {
	_, _, bob := missedPost(t)
	answer := bob.Read(protocol.Read{})
	mt.Contains(t, answer.Text, "unread posts in #news may be gone")
	mt.Contains(t, strings.Join(answer.Notes, "\n"), "unread posts in #news may be gone")
	if again := bob.Read(protocol.Read{}); answer.Held != 0 || strings.Contains(again.Text, "gone") {
		t.Fatalf("%d are held, and the next answer is %s", answer.Held, again.Text)
	}
}

// The broker mends the damage that it finds, so here the streams are replaced behind its back.
func TestNewMessagesAreShownAfterAStreamWentBackwards(t *testing.T) {
	for _, running := range []bool{true, false} {
		t.Run(fmt.Sprint("running=", running), func(t *testing.T) {
			m, alice, bob := pair(t, "--join", "news")
			send := func(n int, text string) []string {
				return slices.Concat(times(n, func(int) string { return alice.DM("bob", text) }), times(n, func(int) string { return alice.Post("news", text) }))
			}
			send(5, "old")
			if bob.Drain(); !running {
				bob.Process.Stop()
			}
			js := m.Operator().Store.JetStream()
			for _, name := range []string{"MAIL_bob", "POSTS"} {
				stream, err := js.Stream(t.Context(), name)
				mt.Must(t, err)
				mt.Must(t, js.DeleteStream(t.Context(), name))
				_, err = js.CreateStream(t.Context(), stream.CachedInfo().Config)
				mt.Must(t, err)
			}
			sent := send(8, "new")
			if !running {
				bob = m.Start("bob")
			}
			answer := bob.Read(protocol.Read{})
			mt.Equal(t, message.IDs(answer.Shown), sent)
			mt.Contains(t, answer.Text, "store of mail went back", "store of posts went back")
		})
	}
}

func TestWarningComesAgainUntilItsAnswerIsConfirmed(t *testing.T) {
	m, alice, bob := missedPost(t)
	dm := alice.DM("bob", "mail")
	mt.Contains(t, bob.Read(protocol.Read{}).Text, "may be gone")
	_, err := bob.C.Release(t.Context(), 0, dm)
	mt.Must(t, err)
	mt.Contains(t, bob.Read(protocol.Read{}).Text, dm, "may be gone")
	bob.Process.Kill()
	bob = m.Start("bob")
	mt.Contains(t, bob.Read(protocol.Read{}).Text, dm, "may be gone")
	bob.Ack(dm)
	bob.Process.Kill()
	mt.Equal(t, m.Start("bob").Read(protocol.Read{}).Notes, nil)
}

func TestLastTryEndsItsRequestWithNoFurtherRead(t *testing.T) {
	m, alice, _ := pair(t)
	holder := m.Start("holder", "--role", "worker")
	id := alice.Ask("worker", "job")
	for range message.MaxTries {
		_, err := holder.C.Release(t.Context(), 0, holder.Next().ID)
		mt.Must(t, err)
	}
	if it := alice.Next(); it.ReplyTo != id || it.Outcome != message.Dead {
		t.Fatalf("got %+v", it)
	}
}
