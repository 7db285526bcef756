package sidecar_test

import (
	"testing"
	"time"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

func subscribe(a *mt.Agent) <-chan protocol.Wake {
	wakes, err := a.C.Subscribe(a.T.Context())
	mt.Must(a.T, err)
	return wakes
}

func woken(t *testing.T, wakes <-chan protocol.Wake) protocol.Wake {
	t.Helper()
	select {
	case w := <-wakes:
		return w
	case <-time.After(20 * time.Second): // less than the first repeat
		t.Fatal("no wake came")
		return protocol.Wake{}
	}
}

// undisturbed can only watch for a while. Package wake tests the long run on a fake clock.
func undisturbed(t *testing.T, wakes <-chan protocol.Wake) {
	t.Helper()
	select {
	case w := <-wakes:
		t.Fatalf("woken: %+v", w)
	case <-time.After(1500 * time.Millisecond):
	}
}

func TestWaitingMailWakesAtOnce(t *testing.T) {
	_, alice, bob := pair(t)
	alice.DM("bob", "secret words")
	mt.Equal(t, []protocol.Wake{woken(t, subscribe(bob))}, []protocol.Wake{{Mail: 1, Text: "meshmail: 1 message waiting. Call mesh_inbox to read."}})
}

func TestJoiningABusyChannelWakesOnce(t *testing.T) {
	_, alice, bob := pair(t)
	for _, a := range []*mt.Agent{alice, bob} {
		a.Call("mesh_join", client.Args{"channel": "old"}, nil)
	}
	times(119, func(i int) string { return alice.Post("old", []string{"@bob", "x", "y"}[i%3]) })
	bob.Call("mesh_leave", client.Args{"channel": "old"}, nil)
	bob.Call("mesh_status", client.Args{"attention": "open"}, nil)
	wakes := subscribe(bob)
	bob.Call("mesh_join", client.Args{"channel": "old", "replay": 119}, nil)
	alice.DM("bob", "x")
	if w := woken(t, wakes); w.Mail != 1 || w.Mentions+w.Posts != 0 {
		t.Fatalf("got %+v", w)
	}
	undisturbed(t, wakes)
	if n := len(bob.Drain()); n != 120 {
		t.Fatalf("read %d", n)
	}
}

func TestOneNoticeConsumesNothing(t *testing.T) {
	_, alice, bob := pair(t)
	wakes := subscribe(bob)
	sent := []string{alice.DM("bob", "x")}
	woken(t, wakes)
	sent = append(sent, times(499, func(int) string { return alice.DM("bob", "x") })...)
	undisturbed(t, wakes)
	mt.Equal(t, message.IDs(bob.Drain()), sent)
	alice.DM("bob", "new")
	mt.Eventually(t, "a notice of the new mail", func() bool { return woken(t, wakes).Mail == 1 })
}

func TestMailThatIsReadBringsNoNotice(t *testing.T) {
	m, alice, bob := pair(t)
	alice.DM("bob", "x")
	bob.Next()
	wakes := subscribe(bob)
	read := make(chan error, 1)
	go func() { _, err := bob.C.Read(t.Context(), protocol.Read{WaitMs: 40_000}); read <- err }()
	undisturbed(t, wakes)
	m.Run("dm", "bob", "for the waiting read")
	mt.Must(t, <-read)
	undisturbed(t, wakes)
}

func TestWhatWakes(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	alice, bob := m.Start("alice"), m.Start("bob", "--join", "news", "--role", "worker")
	wakes := subscribe(bob)
	expect := func(mail, mentions, posts int) {
		t.Helper()
		w := woken(t, wakes)
		mt.Equal(t, []int{w.Mail, w.Mentions, w.Posts}, []int{mail, mentions, posts})
		bob.Drain()
	}
	alice.Send("mesh_dm", client.Args{"to": "bob", "text": "x", "quiet": true})
	alice.Post("news", "x")
	undisturbed(t, wakes)
	alice.Post("news", "@bob")
	expect(0, 1, 0)
	bob.Call("mesh_status", client.Args{"attention": "open"}, nil)
	alice.Post("news", "x")
	expect(0, 0, 1)
	bob.Call("mesh_join", client.Args{"channel": "news", "mode": "quiet"}, nil)
	alice.Post("news", "x")
	alice.Ask("worker", "x")
	expect(1, 0, 0)
}
