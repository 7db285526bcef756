package sidecar_test

import (
	"testing"

	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

func TestOwnStatusStandsUntilTheNextTurn(t *testing.T) {
	_, alice, bob := pair(t)
	after := func(event, status string) {
		t.Helper()
		mt.Must(t, bob.C.Do(t.Context(), protocol.HostEvent, protocol.Event{Event: event}, nil))
		var roster struct{ Agents []struct{ Status string } }
		alice.Call("mesh_roster", nil, &roster)
		mt.Equal(t, []string{roster.Agents[1].Status}, []string{status})
	}
	after(protocol.Prompted, "working")
	bob.Call("mesh_status", client.Args{"status": "blocked"}, nil)
	after(protocol.UsedTool, "blocked")
	after(protocol.Waiting, "waiting")
	after(protocol.Stopping, "blocked")
	after(protocol.Prompted, "working")
}
