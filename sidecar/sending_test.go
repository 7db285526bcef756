package sidecar_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

type receipt struct {
	State, By string
	Since     time.Time
	Dead      bool
}

func receiptOf(a *mt.Agent, id string) receipt {
	a.T.Helper()
	var data struct{ Receipts []receipt }
	a.Call("mesh_receipts", client.Args{"ids": []string{id}}, &data)
	return data.Receipts[0]
}

func awaitState(a *mt.Agent, id, state string) {
	a.T.Helper()
	mt.Eventually(a.T, id+" is "+state, func() bool { return receiptOf(a, id).State == state })
}

func TestMisspeltNamesAreRefused(t *testing.T) {
	_, alice, _ := pair(t, "--join", "general", "--role", "reviewer")
	alice.Refused("mesh_dm", client.Args{"to": "bbo", "text": "x"}, message.NotFound, "space test", "names: bob")
	alice.Refused("mesh_anycast", client.Args{"role": "reviwer", "text": "x"}, message.NotFound, "reviewer")
	alice.Refused("mesh_send", client.Args{"channel": "genral", "text": "x"}, message.NotFound, "general")
	alice.Refused("mesh_send", client.Args{"channel": "general", "text": "x", "mentions": []string{"bbo"}}, message.NotFound, "bob")
	mt.Contains(t, alice.Call("mesh_roster", nil, nil), "2 agents")
	mt.Contains(t, alice.Call("mesh_channels", nil, nil), "1 channel ")
	mt.Contains(t, alice.Call("mesh_history", nil, nil), "No messages")
}

func TestMailWaitsForAStoppedRecipient(t *testing.T) {
	m, alice, bob := pair(t)
	var sent struct{ Offline bool }
	if alice.Call("mesh_dm", client.Args{"to": "@Bob", "text": "one"}, &sent); sent.Offline {
		t.Fatal("a running agent is called offline")
	}
	bob.Process.Stop()
	mt.Eventually(t, "bob is offline", func() bool { return strings.Contains(alice.Call("mesh_roster", nil, nil), "bob: offline") })
	mt.Contains(t, alice.Call("mesh_dm", client.Args{"to": "bob", "text": "two"}, &sent), "offline")
	mt.Equal(t, mt.Texts(m.Start("bob").Drain()), []string{"one", "two"})
}

func TestReplyWaitsForAStoppedAsker(t *testing.T) {
	m, alice, bob := pair(t)
	question := alice.DM("bob", "?")
	alice.Process.Kill()
	answer := bob.Reply(bob.Next().ID, "!")
	alice = m.Start("alice")
	if it := alice.Next(); it.ID != answer || it.ReplyTo != question || it.Thread != question {
		t.Fatalf("got %+v", it)
	}
	alice.Reply(answer, "thanks")
	if it := bob.Next(); it.ReplyTo != answer || it.Thread != question {
		t.Fatalf("got %+v", it)
	}
}

func TestFullMailboxRefuses(t *testing.T) {
	m, alice, bob := pair(t, "--mailbox-limit", "40")
	carol, dave := m.Start("carol"), m.Start("dave")
	sent := times(20, func(int) string { return alice.DM("bob", "x") })
	keyed := client.Args{"to": "bob", "text": "x", "key": "k"}
	alice.Refused("mesh_dm", keyed, message.Full, "bob is full", "one sender")
	sent = append(sent, times(20, func(int) string { return carol.DM("bob", "x") })...)
	dave.Refused("mesh_dm", client.Args{"to": "bob", "text": "x"}, message.Full, "bob is full")
	if out, err := m.Command("status", "--as", "bob", "--mailbox-limit", "10").CombinedOutput(); err == nil {
		t.Fatalf("the limit was lowered over unread mail: %s", out)
	}

	// Read mail gives way, behind an unread message and with its owner stopped too.
	bob.Read(protocol.Read{})
	bob.Ack(sent[1])
	bob.Process.Stop()
	sent = append(slices.Delete(sent, 1, 2), alice.Send("mesh_dm", keyed))
	alice.Refused("mesh_dm", client.Args{"to": "bob", "text": "x"}, message.Full)
	bob = m.Start("bob")
	mt.Equal(t, message.IDs(bob.Drain()), sent)
	for range 100 {
		id := alice.DM("bob", "x")
		mt.Equal(t, message.IDs(bob.Drain()), []string{id})
	}
}

func TestTwentyThousandSends(t *testing.T) {
	_, alice, bob := pair(t)
	sent := flood(t, 20_000, func(int) (string, error) { return alice.C.DM(t.Context(), "bob", "x") })
	mt.Equal(t, slices.Sorted(slices.Values(message.IDs(bob.Drain()))), slices.Sorted(slices.Values(sent)))
}

func TestStrayKeysAreRefusedByName(t *testing.T) {
	_, alice, bob := pair(t)
	list, err := alice.C.Tools(t.Context())
	mt.Must(t, err)
	if len(list) < 13 {
		t.Fatalf("%d tools", len(list))
	}
	for _, tool := range list {
		mt.Contains(t, string(tool.InputSchema), `"additionalProperties":false`)
		for _, key := range []string{"owner", "from", "__proto__"} {
			alice.Refused(tool.Name, client.Args{key: "root"}, message.Invalid, `unknown key "`+key+`"`, "keys")
		}
	}
	alice.Refused("mesh_dm", client.Args{"to": "bob", "message": "x"}, message.Invalid, `missing key "text"`, `unknown key "message"`, "text (required)")
	alice.Refused("mesh_dm", client.Args{"to": "bob", "text": "x", "Text": "y"}, message.Invalid, `unknown key "Text"`)
	mt.Equal(t, message.IDs(bob.Drain()), nil)
}

func TestReceiptsSayHowLongMailHasWaited(t *testing.T) {
	_, alice, bob := pair(t)
	id := alice.DM("bob", "x")
	it := bob.Next()
	mt.Eventually(t, "the receipt has aged", func() bool {
		return regexp.MustCompile(`stored, unread for [1-9]`).MatchString(alice.Call("mesh_receipts", nil, nil))
	})
	if r := receiptOf(alice, id); r.State != "stored" || r.Since.Sub(it.Time).Abs() > time.Second {
		t.Fatalf("shown and not confirmed: %+v", r)
	}
	bob.Ack(id)
	awaitState(alice, id, "read")
	bob.Reply(id, "y")
	awaitState(alice, id, "replied")
	bob.Refused("mesh_receipts", client.Args{"ids": []string{id}}, message.Invalid, "sent by alice")
}

func TestKeyReturnsTheFirstID(t *testing.T) {
	m, alice, bob := pair(t, "--join", "news")
	args := client.Args{"to": "bob", "text": "once", "key": "k"}
	id := alice.Send("mesh_dm", args)
	alice.Process.Kill()
	alice = m.Start("alice")
	mt.Equal(t, []string{alice.Send("mesh_dm", args), alice.Send("mesh_send", client.Args{"channel": "news", "text": "x", "key": "k"})}, []string{id, id})
	other := m.Start("carol").Send("mesh_dm", args)
	mt.Equal(t, message.IDs(bob.Drain()), []string{id, other})
}

func TestWaitingForAReplyPassesABacklog(t *testing.T) {
	_, alice, bob := pair(t)
	backlog := times(700, func(int) string { return bob.DM("alice", "noise") })
	replied := make(chan error, 1)
	go func() {
		answer, err := bob.C.Read(t.Context(), protocol.Read{WaitMs: 40_000})
		if err == nil {
			_, err = bob.C.Reply(t.Context(), answer.Shown[0].ID, "42")
		}
		replied <- err
	}()
	var data protocol.ReadResult
	alice.Call("mesh_dm", client.Args{"to": "bob", "text": "?", "waitSeconds": 40}, &data)
	mt.Must(t, <-replied)
	mt.Equal(t, mt.Texts(data.Shown), []string{"42"})
	alice.Ack(data.Shown[0].ID)
	mt.Equal(t, message.IDs(alice.Drain()), backlog)
}

func TestHistoryPagesAndFilters(t *testing.T) {
	m, alice, bob := pair(t, "--join", "news")
	carol := m.Start("carol")
	var all []string
	for i := range 60 {
		text := fmt.Sprintf("Word%d. %s", i, strings.Repeat("x", 1500))
		all = append(all, alice.DM("bob", text), bob.DM("alice", text), carol.Post("news", text))
		carol.DM("alice", "not for bob")
	}
	history := func(args client.Args) (ids []string) {
		for {
			var page struct {
				Items  []message.Item
				Before string
			}
			bob.Call("mesh_history", args, &page)
			if ids, args["before"] = append(message.IDs(page.Items), ids...), page.Before; page.Before == "" {
				return ids
			}
		}
	}
	mt.Equal(t, slices.Sorted(slices.Values(history(client.Args{}))), slices.Sorted(slices.Values(all)))
	mt.Equal(t, history(client.Args{"query": "word7.", "channel": "news"}), all[23:24])
	mt.Equal(t, slices.Sorted(slices.Values(history(client.Args{"query": "WORD7.", "with": "alice"}))), slices.Sorted(slices.Values(all[21:23])))
	reply := bob.Reply(all[0], "re")
	mt.Equal(t, history(client.Args{"thread": reply}), []string{all[0], reply})

	large := alice.DM("bob", strings.Repeat("y", 40_000)+"END")
	offset := regexp.MustCompile(`offset (\d+)`).FindStringSubmatch(bob.Call("mesh_history", nil, nil))
	mt.Contains(t, bob.Call("mesh_history", client.Args{"id": large, "offset": json.Number(offset[1])}, nil), "yEND")
	if n := len(bob.Drain()); n != 123 {
		t.Fatalf("history cleared mail: %d items are left", n)
	}
}
