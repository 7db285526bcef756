//go:build upgrade

package upgradetest

import (
	"crypto/rand"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// peer is a sidecar that holds a role of its own name.
type peer struct {
	*mt.Agent
	name string
}

var peerChannels = []string{"peers", "private-peers"}

func startPeer(m *mt.Mesh, name string, flags ...string) peer {
	return peer{m.Start(name, append(flags, "--role", name, "--join", peerChannels[0], "--join", peerChannels[1])...), name}
}

// take reads and confirms an agent's next message, which must be the one given.
func take(a *mt.Agent, id, text string) message.Item {
	a.T.Helper()
	it := a.Next()
	mt.Equal(a.T, []string{it.ID, it.Text}, []string{id, text})
	a.Ack(id)
	return it
}

// awaitState waits for a receipt, which can lag so far that the message is unknown.
func awaitState(a *mt.Agent, id string, want mail.State) {
	a.T.Helper()
	mt.Eventually(a.T, "a receipt says "+string(want), func() bool {
		result, _ := a.C.Call(a.T.Context(), "mesh_receipts", client.Args{"ids": []string{id}})
		return gjson.GetBytes(result.Data, "receipts.0.state").Str == string(want)
	})
}

// exchange has each of two agents send the other every kind of message.
func exchange(a, b peer) {
	a.T.Helper()
	deliver(a, b)
	deliver(b, a)
}

func deliver(from, to peer) {
	t, text := from.T, rand.Text()
	var file struct{ ID string }
	from.Call("artifact_put", client.Args{"text": text}, &file)
	id := from.Send("mesh_dm", client.Args{"to": to.name, "text": text, "attachments": []string{file.ID}})
	mt.Contains(t, to.Call("artifact_retrieve", client.Args{"id": take(to.Agent, id, text).Attachments[0].ID}, nil), text)
	awaitState(from.Agent, id, mail.Read)

	for _, channel := range peerChannels {
		if post := "@" + to.name + " " + text; !take(to.Agent, from.Post(channel, post), post).Mentioned {
			t.Fatalf("%s missed its mention in %s", to.name, channel)
		}
	}

	id = from.Ask(to.name, text)
	take(to.Agent, id, text)
	awaitState(from.Agent, id, mail.Claimed)
	take(from.Agent, to.Reply(id, "done"), "done")
	awaitState(from.Agent, id, mail.Replied)

	id = from.Ask(to.name, text)
	take(to.Agent, id, text)
	from.Call("mesh_cancel", client.Args{"id": id}, nil)
	told := to.Next()
	mt.Equal(t, []message.Outcome{told.Outcome}, []message.Outcome{message.Cancelled})
	to.Ack(told.ID)

	// A status reaches the roster in the answer of the running sidecar, and an activity in its card.
	to.Call("mesh_status", client.Args{"status": "working", "activity": text}, nil)
	type entry struct {
		Name, Status, Activity string
		Online                 bool
	}
	mt.Eventually(t, from.name+" sees "+to.name+" at work", func() bool {
		var roster struct{ Agents []entry }
		from.Call("mesh_roster", nil, &roster)
		return slices.Contains(roster.Agents, entry{to.name, "working", text, true})
	})
}

// holdRequest has a peer claim a request. finish checks that a new holder leaves it alone, and has the peer answer.
func holdRequest(m *mt.Mesh, holder peer) (finish func()) {
	asker := m.Start("asker")
	id := asker.Ask(holder.name, "slow work")
	take(holder.Agent, id, "slow work")
	asker.Process.Stop()
	return func() {
		asker, rival := m.Start("asker"), m.Start("rival", "--role", holder.name)
		defer rival.Process.Stop()
		mt.Equal(m.T, message.IDs(rival.Read(protocol.Read{}).Shown), nil)
		awaitState(asker, id, mail.Claimed)
		take(asker, holder.Reply(id, "done"), "done")
	}
}
