package sidecar_test

import (
	"strings"
	"testing"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestRemovedChannelIsGoneAndOthersAreWhole(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	m.Run("join", "kept", "--as", "away")
	m.Run("inbox", "--as", "away")
	alice, bob, outsider := m.Start("alice", "--join", "old,kept"), m.Start("bob", "--join", "old,kept"), m.Start("outsider")
	alice.Post("old", "@bob secret one")
	outsider.Post("old", "secret two")
	alice.Post("kept", "stays")

	out, err := m.Command("channels", "remove", "old").CombinedOutput()
	if mt.Contains(t, string(out), "1 post unread by alice, 2 posts unread by bob", "--yes"); err == nil {
		t.Fatal("unread posts were removed unasked")
	}
	mt.Contains(t, m.Run("channels", "remove", "#OLD", "--yes"), "Removed #old")
	for _, member := range []*mt.Agent{alice, bob} {
		mt.Eventually(t, "a member hears of it", func() bool { return !strings.Contains(member.Call("mesh_status", nil, nil), "old") })
	}
	for _, poster := range []*mt.Agent{alice, outsider} {
		poster.Refused("mesh_send", client.Args{"channel": "old", "text": "x"}, message.NotFound, "no channel")
	}
	mt.Equal(t, mt.Texts(bob.Drain()), []string{"stays"})

	// The removal moved the start of the stream, which is no sign of a loss, even after a restart.
	m.Run("down")
	m.Run("up")
	if text := m.Run("inbox", "--as", "away"); !strings.Contains(text, "stays") || strings.Contains(text, "Note") {
		t.Errorf("a member of another channel reads: %s", text)
	}
	mt.Contains(t, m.Run("join", "old", "--as", "away"), "Created")
	if text := m.Run("history", "--as", "away"); strings.Contains(text, "secret") {
		t.Errorf("the new channel has the old one's posts: %s", text)
	}
	m.Run("channels", "remove", "old") // nothing is unread, so it does not ask
}
