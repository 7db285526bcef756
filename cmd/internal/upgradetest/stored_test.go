//go:build upgrade

package upgradetest

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// kind stores one kind of state with a release, under names of its own, and leaves no process
// running. It returns the check that today's binary finds that state.
type kind func(*mt.Mesh) check

type check func(*mt.Mesh)

var (
	// inSpace is what a backup holds, and inHome what it does not.
	inSpace = []kind{directMail, halfReadMail, channels, requests, artifacts, planHalfRun}
	inHome  = []kind{invitations, connectedHost, workerSpending}
)

func store(m *mt.Mesh, kinds ...[]kind) check {
	var checks []check
	for _, k := range slices.Concat(kinds...) {
		checks = append(checks, k(m))
	}
	return func(m *mt.Mesh) {
		for _, c := range checks {
			c(m)
		}
	}
}

func stop(agents ...*mt.Agent) {
	for _, a := range agents {
		a.Process.Stop()
	}
}

func history(a *mt.Agent, args client.Args) []message.Item {
	var data struct{ Items []message.Item }
	a.Call("mesh_history", args, &data)
	return data.Items
}

func directMail(m *mt.Mesh) check {
	ann, bob := m.Start("ann"), m.Start("bob")
	read, answered := ann.DM("bob", "read"), ann.DM("bob", "answered")
	take(bob, read, "read")
	take(bob, answered, "answered")
	answer := bob.Reply(answered, "the answer")
	shown, early := ann.DM("bob", "shown"), ann.DM("bob", "confirmed out of turn")
	bob.Next()
	take(bob, early, "confirmed out of turn")
	keyed := client.Args{"to": "bob", "text": "unread: Zoë\r\n", "key": "once"}
	unread := ann.Send("mesh_dm", keyed)
	awaitState(ann, early, mail.Read)
	stop(ann, bob)

	return func(m *mt.Mesh) {
		t, ann, bob := m.T, m.Start("ann"), m.Start("bob")
		defer stop(ann, bob)
		for id, want := range map[string]mail.State{read: mail.Read, answered: mail.Replied, shown: mail.Stored, early: mail.Read, unread: mail.Stored} {
			awaitState(ann, id, want)
		}
		mt.Equal(t, []string{ann.Send("mesh_dm", keyed)}, []string{unread})
		mt.Equal(t, []bool{take(bob, shown, "shown").Redelivered, take(bob, unread, "unread: Zoë\r\n").Redelivered}, []bool{true, false})
		awaitState(ann, unread, mail.Read)
		mt.Equal(t, []string{take(ann, answer, "the answer").ReplyTo}, []string{answered})
		all := []string{read, answered, answer, shown, early, unread}
		mt.Equal(t, message.IDs(history(ann, client.Args{"with": "bob"})), all)

		later := bob.Reply(read, "an answer to old mail")
		mt.Equal(t, message.IDs(append(ann.Drain(), bob.Drain()...)), []string{later})
		if next := ann.DM("bob", "new"); slices.Contains(all, next) || slices.Contains(all, later) {
			t.Fatal("an id was given twice")
		} else {
			take(bob, next, "new")
		}
	}
}

func halfReadMail(m *mt.Mesh) check {
	var text string
	for len(text) < 10_000 {
		text += rand.Text() + " é\n"
	}
	reader := m.Start("reader")
	m.Run("dm", "reader", text, "--as", "writer")
	first := reader.Read(protocol.Read{Budget: 2000, WaitMs: mt.Patience.Milliseconds()}).Shown[0]
	reader.Ack(first.ID)
	stop(reader)

	return func(m *mt.Mesh) {
		reader := m.Start("reader")
		defer stop(reader)
		rest := reader.Drain()
		mt.Equal(m.T, []string{rest[0].MessageID(), first.Text + strings.Join(mt.Texts(rest), "")}, []string{first.Part.Of, text})
	}
}

func channels(m *mt.Mesh) check {
	join := []string{"--join", "news,noise,private-ops"}
	cat, dan := m.Start("cat", join...), m.Start("dan", join...)
	dan.Call("mesh_join", client.Args{"channel": "noise", "mode": "muted"}, nil)
	dan.Call("mesh_status", client.Args{"attention": "open"}, nil)
	read := cat.Post("news", "read")
	take(dan, read, "read")
	stop(dan)
	unread, muted, private := cat.Post("news", "unread"), cat.Post("noise", "muted"), cat.Post("private-ops", "sealed")
	mention := cat.Post("news", "@dan look")
	stop(cat)

	return func(m *mt.Mesh) {
		t, dan := m.T, m.Start("dan")
		defer stop(dan)
		if it := take(dan, mention, "@dan look"); !it.Mentioned || it.Replay {
			t.Fatalf("the mention came as %+v", it)
		}
		rest := map[string]string{}
		for _, it := range dan.Drain() {
			rest[it.ID] = it.Text
		}
		if len(rest) != 2 || rest[unread] != "unread" || rest[private] != "sealed" {
			t.Fatalf("the unread posts are %v", rest)
		}
		mt.Equal(t, message.IDs(history(dan, client.Args{"channel": "news"})), []string{read, unread, mention})
		mt.Equal(t, message.IDs(history(dan, client.Args{"channel": "noise"})), []string{muted})
		var status struct{ Attention string }
		dan.Call("mesh_status", nil, &status)
		mt.Equal(t, []string{status.Attention}, []string{"open"})
	}
}

func requests(m *mt.Mesh) check {
	eve, fay := m.Start("eve"), m.Start("fay", "--role", "work")
	dead := eve.Ask("work", "dead")
	fay.Bury()
	eve.Ack(eve.Next().ID)
	answered := eve.Ask("work", "answered")
	take(fay, answered, "answered")
	answer := fay.Reply(answered, "the answer")
	cancelled := eve.Ask("work", "cancelled")
	eve.Call("mesh_cancel", client.Args{"id": cancelled}, nil)
	claimed := eve.Ask("work", "claimed")
	take(fay, claimed, "claimed")
	fay.Process.Kill() // a clean stop would hand it back
	open, withdrawn := eve.Ask("work", "open"), eve.Ask("work", "to be cancelled")
	stop(eve)

	return func(m *mt.Mesh) {
		t, eve := m.T, m.Start("eve")
		defer stop(eve)
		for id, want := range map[string]mail.State{dead: mail.Failed, answered: mail.Replied, cancelled: mail.Cancelled, open: mail.Stored} {
			awaitState(eve, id, want)
		}
		findings, _ := m.Command("doctor").Output() // it fails, for the dead letter
		mt.Contains(t, string(findings), "dead letter")
		mt.Equal(t, []message.Outcome{take(eve, answer, "the answer").Outcome}, []message.Outcome{message.Done})
		eve.Call("mesh_cancel", client.Args{"id": withdrawn}, nil)

		gus := m.Start("gus", "--role", "work")
		defer stop(gus)
		for left := map[string]string{open: "open", claimed: "claimed"}; len(left) > 0; {
			it := gus.Next()
			if left[it.ID] != it.Text || it.Redelivered != (it.ID == claimed) {
				t.Fatalf("got %+v while waiting for %v", it, left)
			}
			delete(left, it.ID)
			gus.Ack(it.ID)
			mt.Equal(t, []string{take(eve, gus.Reply(it.ID, "done"), "done").ReplyTo}, []string{it.ID})
		}
		mt.Equal(t, message.IDs(append(gus.Drain(), eve.Drain()...)), nil)
	}
}

func artifacts(m *mt.Mesh) check {
	content := make([]byte, 600_000) // three pieces
	_, _ = rand.Read(content)
	mt.Must(m.T, os.WriteFile(filepath.Join(m.Dir, "data.bin"), content, 0o600))
	hal, ida := m.Start("hal"), m.Start("ida")
	var file, packed struct{ ID string }
	hal.Call("artifact_put", client.Args{"file": "data.bin"}, &file)
	id := hal.Send("mesh_dm", client.Args{"to": "ida", "text": "attached", "attachments": []string{file.ID}})
	output := strings.Repeat("a line of output\n", 200)
	mt.Must(m.T, hal.C.Do(m.T.Context(), "context/pack", client.Args{"toolName": "shell", "toolCallId": "call-1", "text": output}, &packed))
	stop(hal, ida)

	return func(m *mt.Mesh) {
		t, hal, ida := m.T, m.Start("hal"), m.Start("ida")
		defer stop(hal, ida)
		mt.Equal(t, take(ida, id, "attached").Attachments, []message.Attachment{{ID: file.ID, Name: "data.bin", Size: int64(len(content))}})
		if m.Run("artifact", "get", file.ID, "--as", "ida") != string(content) {
			t.Fatal("the artifact has changed")
		}
		messages := append([]client.Args{{"role": "tool", "tool_call_id": "call-1", "content": output}}, slices.Repeat([]client.Args{{"role": "user", "content": "go on"}}, 30)...)
		var stubbed struct{ Messages []struct{ Content string } }
		settings := client.Args{"enabled": true, "retrievalToolAvailable": true}
		mt.Must(t, hal.C.Do(t.Context(), "context/enforce", client.Args{"messages": messages, "settings": settings}, &stubbed))
		mt.Contains(t, stubbed.Messages[0].Content, packed.ID)
	}
}

func invitations(m *mt.Mesh) check {
	flags := []string{"--creds", filepath.Join(m.Dir, "guest.creds")}
	m.Run("invite", "guest", "--role", "guest", "--private", peerChannels[1])
	m.Run("invite", "former")
	m.Run("revoke", "former")
	remote, inviter := elsewhere(m), m.Start("inviter")
	guest := remote.Start("guest", flags...)
	take(guest, inviter.DM("guest", "read"), "read")
	unread := inviter.DM("guest", "unread")
	stop(guest, inviter)

	return func(m *mt.Mesh) {
		t := m.T
		m.Run("invite", "newcomer") // which may rewrite the space's account
		m.Run("revoke", "newcomer")
		inviter, guest := startPeer(m, "inviter"), startPeer(remote, "guest", flags...)
		take(guest.Agent, unread, "unread")
		inviter.Drain() // the replay of the channels that they have just joined
		guest.Drain()
		exchange(guest, inviter)
		stop(guest.Agent, inviter.Agent)
		// Some writes are not waited for, so only the log shows that one was refused.
		if log := guest.Log.String(); strings.Contains(strings.ToLower(log), "permissions violation") {
			t.Fatalf("the invitation does not allow all that today's sidecar does:\n%s", log)
		}
		m.Run("revoke", "guest")
		for _, name := range []string{"former", "guest"} {
			mt.Eventually(t, name+" is refused", func() bool {
				out, err := remote.Command("status", "--creds", name+".creds").CombinedOutput()
				return err != nil && strings.Contains(string(out), "revoked")
			})
		}
	}
}
