package sidecar_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

func TestDeadWorkersRequestGoesToAnother(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	doomed, alice := m.Start("w0", "--role", "worker"), m.Start("alice")
	asked := times(30, func(int) string { return alice.Ask("worker", "job") })
	held := doomed.Next()
	doomed.Ack(held.ID)
	if r := receiptOf(alice, held.ID); r.State != "claimed" || r.By != "w0" {
		t.Fatalf("the receipt is %+v", r)
	}
	doomed.Process.Kill()
	for _, name := range []string{"w1", "w2"} {
		w := m.Start(name, "--role", "worker")
		go func() {
			for {
				answer, err := w.C.Read(t.Context(), protocol.Read{WaitMs: 60_000})
				if err != nil {
					return
				}
				for _, it := range answer.Shown {
					_, _ = w.C.Reply(t.Context(), it.ID, fmt.Sprint(it.Deliveries))
				}
			}
		}()
	}
	tries := map[string]string{}
	for range asked {
		it := alice.Next()
		tries[it.ReplyTo] += it.Text
	}
	for _, id := range asked {
		if want := map[bool]string{true: "2", false: "1"}[id == held.ID]; tries[id] != want {
			t.Errorf("request %s got the replies %q, want %q", id, tries[id], want)
		}
	}
	m.Start("w0", "--role", "worker").Refused("mesh_reply", client.Args{"id": held.ID, "text": "late"}, message.Conflict, "was answered by")
	mt.Equal(t, message.IDs(alice.Drain()), nil)
}

func workers(t *testing.T) (m *mt.Mesh, alice, w1, w2 *mt.Agent) {
	t.Parallel()
	m = mt.New(t)
	return m, m.Start("alice"), m.Start("w1", "--role", "worker"), m.Start("w2", "--role", "worker")
}

func TestAHolderTakesOneAtATimeAndKeepsIt(t *testing.T) {
	_, alice, w1, w2 := workers(t)
	first, second := alice.Ask("worker", "1"), alice.Ask("worker", "2")
	mt.Equal(t, message.IDs(w1.Drain()), []string{first})
	mt.Contains(t, w1.Read(protocol.Read{}).Text, "you hold request "+first)
	mt.Equal(t, message.IDs(w2.Drain()), []string{second})
	w2.Send("mesh_reply", client.Args{"id": second, "text": "no", "outcome": "failed"})
	// Longer than a claim lives without renewal.
	mt.Equal(t, message.IDs(w2.Read(protocol.Read{WaitMs: 8000}).Shown), nil)
	w1.Reply(first, "yes")
	replies := alice.Drain()
	mt.Equal(t, []message.Outcome{replies[0].Outcome, replies[1].Outcome}, []message.Outcome{message.Failed, message.Done})
	mt.Equal(t, []string{receiptOf(alice, first).State, receiptOf(alice, second).State}, []string{"replied", "failed"})
}

func TestTwoAnswersRaceAndOneArrives(t *testing.T) {
	_, alice, w1, w2 := workers(t)
	for range 20 {
		id := alice.Ask("worker", "job")
		errs := make(chan error)
		for _, w := range []*mt.Agent{w1, w2} {
			go func() { _, err := w.C.Reply(t.Context(), id, "mine"); errs <- err }()
		}
		if a, b := <-errs, <-errs; (a == nil) == (b == nil) || len(alice.Drain()) != 1 {
			t.Fatalf("the two replies gave %v and %v", a, b)
		}
	}
}

func TestALateAnswerNeedsNoCopyToHearWhy(t *testing.T) {
	_, alice, w1, w2 := workers(t)
	id := alice.Ask("worker", "job")
	w1.Reply(w1.Next().ID, "done")
	w2.Refused("mesh_reply", client.Args{"id": id, "text": "late"}, message.Conflict, "has ended")
}

func TestDecliningHandsARequestOn(t *testing.T) {
	_, alice, w1, w2 := workers(t)
	id := alice.Ask("worker", "job")
	w1.Send("mesh_reply", client.Args{"id": w1.Next().ID, "text": "not me", "outcome": "declined"})
	mt.Equal(t, message.IDs(w1.Drain()), nil)
	mt.Contains(t, alice.Call("mesh_receipts", nil, nil), "declined by w1")
	w2.Reply(w2.Next().ID, "done")
	if replies := alice.Drain(); len(replies) != 1 || replies[0].From != "w2" || replies[0].ReplyTo != id {
		t.Fatalf("got %+v", replies)
	}
}

func TestCancellingTellsTheClaimant(t *testing.T) {
	m, alice, w1, w2 := workers(t)
	id := alice.Ask("worker", "job")
	w1.Drain()
	w2.Refused("mesh_cancel", client.Args{"id": id}, message.Invalid)
	mt.Contains(t, alice.Call("mesh_cancel", client.Args{"id": id}, nil), "w1")
	if it := w1.Next(); it.Outcome != message.Cancelled || it.ReplyTo != id || it.From != "alice" {
		t.Fatalf("got %+v", it)
	}
	w1.Refused("mesh_reply", client.Args{"id": id, "text": "late"}, message.Conflict, "cancelled")
	awaitState(alice, id, "cancelled")

	times(3, func(int) string { return alice.Ask("worker", "job") })
	mt.Contains(t, m.Run("cancel", "--as", "alice", "--role", "worker"), "Cancelled 3 requests")
	kept := alice.Ask("worker", "job")
	mt.Equal(t, message.IDs(w1.Drain()), []string{kept})
}

func TestAskerHearsOfExpiryWithNoHolderRunning(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	m.Run("status", "--as", "w1", "--role", "worker")
	alice := m.Start("alice")
	id := alice.Send("mesh_anycast", client.Args{"role": "worker", "text": "job", "expiresSeconds": 1})
	if it := alice.Next(); it.Outcome != message.Expired || it.ReplyTo != id {
		t.Fatalf("got %+v", it)
	}
	awaitState(alice, id, "expired")
	mt.Equal(t, message.IDs(m.Start("w1", "--role", "worker").Drain()), nil)
	mt.Equal(t, message.IDs(alice.Drain()), nil)
}

func TestFiveTriesMakeADeadLetter(t *testing.T) {
	m, alice, w1, _ := workers(t)
	id := alice.Ask("worker", "poison")
	for try := 1; try <= message.MaxTries; try++ {
		if it := w1.Next(); it.ID != id || it.Deliveries != try || it.Redelivered != (try > 1) {
			t.Fatalf("try %d: %+v", try, it)
		}
		w1.Process.Kill()
		w1 = m.Start("w1", "--role", "worker")
	}
	if it := alice.Next(); it.Outcome != message.Dead || it.ReplyTo != id {
		t.Fatalf("got %+v", it)
	}
	mt.Eventually(t, "the receipt says so", func() bool { return receiptOf(alice, id).Dead })
	mt.Equal(t, message.IDs(w1.Drain()), nil)
}

func TestOneShotCommandsReadALongRequestWithoutUsingItUp(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	inbox := func(flags ...string) (answer protocol.ReadResult) {
		mt.Must(t, json.Unmarshal([]byte(m.Run(append([]string{"inbox", "--as", "w", "--role", "worker", "--json"}, flags...)...)), &answer))
		return answer
	}
	inbox()
	alice, text := m.Start("alice"), strings.Repeat("0123456789", 25_000)
	id, got := alice.Ask("worker", text), ""
	for turn := range 8 {
		inbox()
		part := inbox(fmt.Sprint("--ack=", turn%2 == 0)).Shown[0]
		m.Run("ack", "--as", "w", part.ID)
		got += part.Text
	}
	mt.Equal(t, []string{got}, []string{text})
	m.Run("reply", "--as", "w", id, "done")
	mt.Equal(t, mt.Texts(alice.Drain()), []string{"done"})
}

func TestHistoryPagesPastATakenRequest(t *testing.T) {
	_, alice, w1, _ := workers(t)
	text := strings.Repeat("x", 20_000)
	request, dm := alice.Ask("worker", text), alice.DM("w1", text)
	w1.Drain()
	mt.Eventually(t, "the copy is stored", func() bool { return strings.Contains(w1.Call("mesh_history", nil, nil), "["+request) })
	mt.Contains(t, w1.Call("mesh_history", client.Args{"before": request}, nil), "["+dm)
}
