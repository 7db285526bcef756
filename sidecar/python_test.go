//go:build python

package sidecar_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/meshmail/meshmail/mesh/message"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

func TestPythonHostInTheDocs(t *testing.T) {
	_, alice, bob := pair(t)
	host := exec.CommandContext(t.Context(), "python3", "-I", "../docs/examples/host.py", bob.Process.Socket)
	host.Stderr = os.Stderr
	mt.Must(t, host.Start())
	t.Cleanup(func() { _ = host.Wait() })
	id := alice.DM("bob", "héllo")
	if reply := alice.Next(); reply.Text != "HÉLLO" || reply.ReplyTo != id {
		t.Fatalf("got %+v", reply)
	}
	alice.DM("bob", strings.Repeat("abc def\n", 30_000))
	whole := alice.Read(protocol.Read{Budget: message.MaxBudget, WaitMs: mt.Patience.Milliseconds()})
	mt.Equal(t, mt.Texts(whole.Shown), []string{strings.Repeat("ABC DEF\n", 30_000)})
	mt.Eventually(t, "the host confirms", func() bool { return strings.Contains(bob.Call("mesh_status", nil, nil), "Unread: 0 mail") })
}
