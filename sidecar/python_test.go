//go:build python

package sidecar_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	mt "github.com/meshmail/meshmail/mesh/meshtest"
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
	mt.Eventually(t, "the host confirms", func() bool { return strings.Contains(bob.Call("mesh_status", nil, nil), "Unread: 0 mail") })
}
