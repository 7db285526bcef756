package sidecar_test

import (
	"testing"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestKeySendsAgainOnceItsMailIsLost(t *testing.T) {
	m, alice, bob := pair(t)
	send := func() string { return alice.Send("mesh_dm", client.Args{"to": "bob", "text": "hello", "key": "k"}) }
	bob.Process.Stop()
	lost := send()
	m.Run("forget", "bob", "--yes")
	bob = m.Start("bob")
	second := send()
	if second == lost || send() != second {
		t.Fatalf("the lost mail is %s, and the one sent again %s", lost, second)
	}
	mt.Equal(t, message.IDs(bob.Drain()), []string{second})
}
