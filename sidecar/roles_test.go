package sidecar_test

import (
	"testing"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestRolesChangeWhileRunning(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	alice, bob := m.Start("alice"), m.Start("bob", "--role", "coder")
	held := alice.Ask("coder", "held")
	bob.Ack(bob.Next().ID)
	mt.Contains(t, bob.Call("mesh_status", client.Args{"roles": []string{"Reviewer"}}, nil), "Roles: reviewer", held)
	mt.Contains(t, alice.Call("mesh_roster", nil, nil), "bob, role reviewer:")
	alice.Ask("coder", "no longer bob's")
	review := alice.Ask("reviewer", "look")
	bob.Reply(held, "done")
	mt.Equal(t, []string{bob.Next().ID}, []string{review})
	m.Run("reply", review, "fine", "--as", "bob", "--role", "reviewer")
	mt.Equal(t, mt.Texts(alice.Drain()), []string{"done", "fine"})

	bob.Call("mesh_status", client.Args{"roles": []string{}}, nil)
	alice.Ask("reviewer", "nobody's")
	mt.Equal(t, mt.Texts(bob.Drain()), nil)
	bob.Refused("mesh_status", client.Args{"name": "carol"}, message.Invalid, "--as carol")
}
