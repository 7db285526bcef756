package mesh_test

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/mesh/observe"
	"github.com/meshmail/meshmail/mesh/task"
	"github.com/meshmail/meshmail/sidecar"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
	"github.com/meshmail/meshmail/tools/meshtools"
)

// roleMesh has an asker, alice, and a holder of role r, w. Neither is running.
type roleMesh struct {
	*mt.Mesh
	alice, w *sidecar.Sidecar
}

func newRoleMesh(t *testing.T, flags ...string) roleMesh {
	t.Parallel()
	m := roleMesh{Mesh: mt.New(t)}
	m.Run(append([]string{"status", "--as", "w", "--role", "r"}, flags...)...)
	m.alice, m.w = m.alone("alice"), m.alone("w", "r")
	return m
}

func (m roleMesh) alone(name string, roles ...string) *sidecar.Sidecar {
	s, err := sidecar.OpenWithoutName(m.T.Context(), sidecar.Config{Home: m.Home, Space: mt.Space, Agent: name, Roles: roles, Program: mt.Binary(m.T)})
	mt.Must(m.T, err)
	m.T.Cleanup(s.Close)
	return s
}

// ask sends n requests from alice.
func (m roleMesh) ask(n int, expires time.Duration, attached ...message.Attachment) (sent []message.Item) {
	for range n {
		s, err := m.alice.Conn.Send(m.T.Context(), mail.Draft{Kind: message.Anycast, To: "r", Text: "job", Expires: expires, Attachments: attached})
		mt.Must(m.T, err)
		sent = append(sent, message.Item{ID: s.ID, Kind: message.Anycast, From: "alice", Role: "r", Time: time.Now()})
	}
	return sent
}

func (m roleMesh) cancel(sent []message.Item) {
	for _, it := range sent {
		_, err := m.alice.Conn.Tasks.Cancel(m.T.Context(), it)
		mt.Must(m.T, err)
	}
}

func (m roleMesh) survey() task.Queue {
	q, err := m.w.Conn.Tasks.Survey(m.T.Context(), "r", func(feed.Record) bool { return false })
	mt.Must(m.T, err)
	return q
}

func (m roleMesh) count(f feed.Feed) int {
	n, err := m.Operator().Feeds.Count(m.T.Context(), f, 0)
	mt.Must(m.T, err)
	return n
}

func (m roleMesh) purge(stream string) {
	s, err := m.Operator().Store.JetStream().Stream(m.T.Context(), stream)
	mt.Must(m.T, err)
	mt.Must(m.T, s.Purge(m.T.Context()))
}

// received counts the messages that the broker sends a connection during do.
func received(c *mesh.Conn, do func()) int {
	before := c.Store.JetStream().Conn().Stats().InMsgs
	do()
	return int(c.Store.JetStream().Conn().Stats().InMsgs - before)
}

func TestNoSecondEndingOnceTheFirstHasAgedOut(t *testing.T) {
	for _, keep := range []time.Duration{time.Hour, 30 * 24 * time.Hour} {
		t.Run(keep.String(), func(t *testing.T) {
			m := newRoleMesh(t, "--keep", keep.String())
			sent := m.ask(2, 0)
			m.cancel(sent)
			deadlines, _, _, err := m.alice.Conn.Tasks.Deadlines(t.Context(), nil, 0)
			mt.Must(t, err)
			m.purge(wire.Claims)
			aged := message.MaxExpiry + keep + time.Minute
			m.w = &sidecar.Sidecar{Agent: &meshtools.Agent{Conn: later(m.Mesh, aged, "w", "r")}}

			if over, err := later(m.Mesh, aged, "alice").Tasks.Expire(t.Context(), deadlines[0]); !over || err != nil {
				t.Fatalf("a running asker goes on watching: %v", err)
			}
			if _, err := m.w.Conn.Reply(t.Context(), sent[1], mail.Draft{Text: "late"}); !errors.Is(err, message.Conflict) {
				t.Fatalf("a late answer gave %v", err)
			}
			mt.Equal(t, []int{len(m.survey().Offers), m.count(feed.Requests("r")), m.count(feed.Mailbox("alice"))}, []int{0, 0, 0})
		})
	}
}

func TestAnAnswerThatWasNotRecordedStillEndsItsRequest(t *testing.T) {
	m := newRoleMesh(t)
	sent := m.ask(1, 0)[0]
	// What a holder leaves that dies straight after its mail is stored.
	answer := wire.Envelope{From: "w", Text: "done", ReplyTo: sent.ID, Outcome: message.Done}
	_, err := m.w.Conn.Store.JetStream().Publish(t.Context(), wire.Answer("alice", "r", "1", "w"), wire.Encode(answer))
	mt.Must(t, err)
	mt.Contains(t, m.Run("receipts", "--as", "alice", sent.ID), "replied")
	_, err = m.alice.Conn.Tasks.Cancel(t.Context(), sent)
	mt.Contains(t, fmt.Sprint(err), "was answered by w")
	m.purge(wire.MailStream("alice"))
	mt.Contains(t, m.Run("receipts", "--as", "alice", "--json", sent.ID), `"replied"`, `"by":"w"`)
	mt.Equal(t, []int{len(m.survey().Offers), m.count(feed.Requests("r"))}, []int{0, 0})
}

func TestCancellingAnOverdueRequestAgreesWithItsReceipt(t *testing.T) {
	m := newRoleMesh(t)
	id := m.ask(1, time.Nanosecond)[0].ID
	out, _ := m.Command("cancel", "--as", "alice", id).CombinedOutput()
	mt.Contains(t, string(out), "has expired")
	mt.Contains(t, m.Run("receipts", "--as", "alice", id), "expired")
}

func TestAWaitEndsWithItsRequest(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(roleMesh, string)
		says string
	}{
		"discarded": {func(m roleMesh, id string) {
			mt.Must(m.T, observe.New(m.Operator().Conn).Discard(m.T.Context(), "r", id))
		}, "discarded on the web page"},
		"cancelled elsewhere": {func(m roleMesh, _ string) { m.Run("cancel", "--as", "alice", "--role", "r") }, "ended as cancelled"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newRoleMesh(t)
			var out strings.Builder
			cmd := m.Command("anycast", "--as", "alice", "r", "job", "--wait", mt.Patience.String())
			cmd.Stdout, cmd.Stderr = &out, &out
			mt.Must(t, cmd.Start())
			mt.Eventually(t, "its deadline is stored", func() bool {
				deadlines, _, _, _ := m.alice.Conn.Tasks.Deadlines(t.Context(), nil, 0)
				return len(deadlines) == 1
			})
			c.end(m, m.survey().Offers[0].ID)
			if _, failed := errors.AsType[*exec.ExitError](cmd.Wait()); !failed {
				t.Fatalf("it did not fail:\n%s", &out)
			}
			mt.Contains(t, out.String(), c.says, "ended as cancelled")
		})
	}
}

func TestAWaitEndsWhenAnotherReaderHasTheReply(t *testing.T) {
	m := newRoleMesh(t)
	alice := m.Start("alice")
	id := alice.Send("mesh_anycast", client.Args{"role": "r", "text": "job", "key": "k"})
	w := m.Start("w", "--role", "r")
	w.Reply(w.Next().ID, "the answer")
	alice.Next()
	mt.Contains(t, m.Run("anycast", "--as", "alice", "r", "job", "--key", "k", "--wait", mt.Patience.String()), "the answer")
	mt.Contains(t, alice.Connect().Call("mesh_anycast", client.Args{"role": "r", "text": "job", "key": "k", "waitSeconds": 40}, nil), id+" ended as done")
}

func TestEndedRequestsHideNoOpenOnes(t *testing.T) {
	m := newRoleMesh(t)
	m.cancel(m.ask(25, 0))
	m.ask(25, time.Nanosecond)
	open := m.ask(22, 0)
	m.cancel(m.ask(25, 0))
	s, err := observe.New(m.Operator().Conn).Snapshot(t.Context())
	mt.Must(t, err)
	q := s.Queues[0]
	mt.Equal(t, []int{len(q.Open), q.MoreOpen}, []int{20, 2})
	mt.Equal(t, []string{q.Open[0].ID}, []string{open[0].ID})
}

func TestAHolderPassesEndedRequestsOnce(t *testing.T) {
	m := newRoleMesh(t)
	const ended = 400
	m.cancel(m.ask(ended/2, 0))
	m.ask(ended/2, time.Nanosecond)
	open := m.ask(1, 0)[0]
	q := m.survey()
	if left := m.count(feed.Requests("r")); q.Offers[0].ID != open.ID || left < ended-32 || q.Recheck.IsZero() {
		t.Fatalf("the first survey left %d requests, and gave %+v", left, q)
	}
	if n := received(m.w.Conn, func() { q = m.survey() }); n > ended/2 || q.Offers[0].ID != open.ID {
		t.Fatalf("the second survey took %d messages, and gave %+v", n, q)
	}
	mt.Eventually(t, "surveys clear them all away", func() bool { return m.survey().Recheck.IsZero() })
	mt.Equal(t, []int{m.count(feed.Requests("r")), m.count(feed.Mailbox("alice"))}, []int{1, ended / 2})
}

func TestRunsOfEndedRequestsDoNotApplyToAQueueThatStartedOver(t *testing.T) {
	m := newRoleMesh(t)
	m.ask(100, time.Nanosecond)
	m.survey()
	js := m.Operator().Store.JetStream()
	queue, err := js.Stream(t.Context(), wire.RoleStream("r"))
	mt.Must(t, err)
	mt.Must(t, js.DeleteStream(t.Context(), wire.RoleStream("r")))
	_, err = js.CreateStream(t.Context(), queue.CachedInfo().Config)
	mt.Must(t, err)
	m.ask(120, 0)
	open, more, err := m.w.Conn.Tasks.Queued(t.Context(), "r", 20)
	mt.Must(t, err)
	if len(open)+more < 100 { // the first survey ended a few
		t.Fatalf("only %d are open", len(open)+more)
	}
}

func TestOneShotReadsGetThroughOverdueRequestsAFewAtATime(t *testing.T) {
	m := newRoleMesh(t)
	const overdue = 150
	m.ask(overdue, time.Nanosecond)
	first := m.alone("alice")
	mt.Must(t, first.Inbox.Open(t.Context()))
	mt.Must(t, first.Inbox.Close(t.Context(), false))
	if n := m.count(feed.Mailbox("alice")); n == 0 || n == overdue {
		t.Fatalf("a start expired %d", n)
	}
	told := 0
	for range overdue / 10 {
		told += strings.Count(m.Run("inbox", "--as", "alice", "--ack"), "expired before")
	}
	mt.Equal(t, []int{told}, []int{overdue})
	mt.Equal(t, message.IDs(m.Start("alice").Read(protocol.Read{}).Shown), nil)
}

func TestEndedRequestsBehindAnOpenOneAreReadOnce(t *testing.T) {
	const ended = 300
	cheap := func(m roleMesh, what string, do func(*sidecar.Sidecar)) {
		next := m.alone("alice")
		if n := received(next.Conn, func() { do(next) }); n > ended/3 {
			m.T.Fatalf("%s took %d messages", what, n)
		}
	}
	open := func(s *sidecar.Sidecar) { mt.Must(t, s.Inbox.Open(t.Context())) }
	t.Run("by starts", func(t *testing.T) {
		m := newRoleMesh(t)
		old := m.ask(1, 0)
		m.cancel(m.ask(ended, 0))
		m.Run("inbox", "--as", "alice")
		cheap(m, "a start", open)
		cheap(m, "cancelling", func(s *sidecar.Sidecar) {
			ids, _, err := s.Conn.Tasks.CancelAll(t.Context(), "r")
			mt.Must(t, err)
			mt.Equal(t, ids, message.IDs(old))
		})
	})
	t.Run("by cancelling", func(t *testing.T) {
		m := newRoleMesh(t)
		m.ask(ended, 0)
		mt.Contains(t, m.Run("cancel", "--as", "alice", "--role", "r"), fmt.Sprint(ended))
		cheap(m, "a start", open)
	})
}

func TestAnAskerThatWasAwayForLongIsStillTold(t *testing.T) {
	m := newRoleMesh(t)
	m.cancel(m.ask(1, 0))
	untold := m.ask(1, 0)[0]
	m.purge(wire.Claims)
	m.purge(wire.LogStream("alice"))
	m.w = &sidecar.Sidecar{Agent: &meshtools.Agent{Conn: later(m.Mesh, 40*24*time.Hour, "w", "r")}}
	m.survey()
	if told := m.Start("alice").Drain(); len(told) != 1 || told[0].ReplyTo != untold.ID {
		t.Fatalf("got %+v", told)
	}
}
