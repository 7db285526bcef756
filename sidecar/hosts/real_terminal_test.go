//go:build hosts && linux

package hosts_test

import (
	"strings"
	"testing"
	"time"

	mt "github.com/meshmail/meshmail/mesh/meshtest"
	"github.com/meshmail/meshmail/sidecar/hosts/hosttest"
)

func TestRealNameFollowsTheWindow(t *testing.T) {
	eachHost(t, []string{"codex"}, func(t *testing.T, _ *mt.Mesh, alice *mt.Agent, h *hosttest.Host) {
		w := open(alice, h)
		w.Command("/new")
		time.Sleep(time.Second) // Codex drops what is typed while it starts a thread
		w.Type("Another thread.")
		alice.DM("codex", "Question: who")
		mt.Equal(t, []string{alice.Next().From}, []string{"codex"})
		for _, r := range h.Requests() {
			if strings.Contains(r.News, "Question: who") && !strings.Contains(r.All, "Another thread.") {
				t.Fatal("the old thread read the mail")
			}
		}
		awaitStatus(alice, "codex: idle")

		w.Command("/quit")
		w.AwaitEnd()
		alice.DM("codex", "Question: late")
		awaitStatus(alice, "codex: offline")
		if h.Saw("Question: late") {
			t.Fatal("a thread with no window read the mail")
		}
	})
}
