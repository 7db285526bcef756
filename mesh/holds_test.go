package mesh_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/meshmail/meshmail/mesh/internal/wire"

	"github.com/meshmail/meshmail/mesh/artifact"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/mesh/observe"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// attachment stores an artifact of alice's.
func (m roleMesh) attachment(name string) message.Attachment {
	info, err := m.alice.Artifacts.Put(m.T.Context(), name, strings.NewReader(name))
	mt.Must(m.T, err)
	attached, err := m.alice.Artifacts.Attach(m.T.Context(), []string{info.ID})
	mt.Must(m.T, err)
	return attached[0]
}

func (m roleMesh) listed() []artifact.Entry {
	var list struct{ Artifacts []artifact.Entry }
	mt.Must(m.T, json.Unmarshal([]byte(m.Run("artifact", "list", "--as", "alice", "--json")), &list))
	return list.Artifacts
}

// survivors collects alice's artifacts as if a year had passed, and returns those that are left, with their needs.
func (m roleMesh) survivors() (left []string) {
	mt.Must(m.T, artifact.NewStore(later(m.Mesh, 365*24*time.Hour, "alice")).Tidy(m.T.Context()))
	for _, e := range m.listed() {
		left = append(left, fmt.Sprint(e.Name, ": ", e.NeededBy))
	}
	return left
}

func TestAForgottenRecipientHoldsNothing(t *testing.T) {
	m := newRoleMesh(t)
	m.Run("status", "--as", "bob")
	m.attachment("loose")
	m.Run("dm", "--as", "alice", "bob", "see", "--attach", m.attachment("sent").ID)
	mt.Equal(t, m.survivors(), []string{"sent: unread mail"})
	m.Run("forget", "bob", "--yes")
	mt.Equal(t, m.survivors(), nil)
}

func TestADeadLetterKeepsItsArtifactsUntilItIsDiscarded(t *testing.T) {
	m := newRoleMesh(t)
	w, o := m.Start("w", "--role", "r"), observe.New(m.Operator().Conn)
	id := m.ask(1, 0, m.attachment("log"))[0].ID
	w.Bury()
	mt.Equal(t, m.survivors(), []string{"log: a dead letter"})
	id, err := o.Retry(t.Context(), "r", id)
	mt.Must(t, err)
	mt.Equal(t, []artifact.Need{m.listed()[0].NeededBy}, []artifact.Need{artifact.OpenRequest})
	w.Bury()
	mt.Equal(t, m.survivors(), []string{"log: a dead letter"})
	mt.Must(t, o.Discard(t.Context(), "r", id))
	mt.Equal(t, m.survivors(), nil)
}

func TestARequestKeepsItsArtifactsForAsLongAsItIsOpen(t *testing.T) {
	m := newRoleMesh(t)
	w := m.Start("w", "--role", "r")
	id := m.ask(1, 3*time.Second, m.attachment("log"))[0].ID
	w.Ack(w.Next().ID)
	m.ask(1, 3*time.Second, m.attachment("unclaimed"))
	needs := func() (all string) {
		for _, e := range m.listed() {
			all += fmt.Sprintf("[%s: %s]", e.Name, e.NeededBy)
		}
		return all
	}
	mt.Eventually(t, "the deadlines pass", func() bool { return strings.Contains(needs(), "[unclaimed: ]") })
	mt.Contains(t, needs(), "[log: an open request]")
	w.Reply(id, "done")
	m.cancel(m.ask(1, 0, m.attachment("cancelled")))
	mt.Contains(t, needs(), "[log: ]", "[cancelled: ]")
}

func TestARunningPlanKeepsItsArtifacts(t *testing.T) {
	m := newRoleMesh(t)
	m.Dir = t.TempDir()
	mt.Must(t, os.WriteFile(filepath.Join(m.Dir, "plan.yaml"), []byte(`nodes:
  - {id: early, tool: fs.write, input: {file: a, content: a}}
  - {id: slow, needs: [early], anycast: {role: r, text: job}}
  - {id: late, needs: [early, slow], tool: fs.write, input: {file: b, content: {$artifact: early}}}
`), 0o600))
	w, run := m.Start("w", "--role", "r"), m.Command("run", "plan.yaml", "--as", "alice")
	run.Stderr = t.Output()
	mt.Must(t, run.Start())
	t.Cleanup(func() { _ = run.Process.Kill() })
	request := w.Next()
	mt.Eventually(t, "the run has stored its request", func() bool { return len(m.listed()) == 4 })
	mt.Contains(t, fmt.Sprint(m.survivors()), "early: a running plan")
	w.Reply(request.ID, "done")
	mt.Must(t, run.Wait())
	mt.Eventually(t, "they are freed", func() bool { return len(m.survivors()) == 0 })
}

func TestRemovingAnArtifact(t *testing.T) {
	m := newRoleMesh(t)
	loose, sent := m.attachment("loose"), m.attachment("sent")
	m.Run("dm", "--as", "alice", "w", "see", "--attach", sent.ID)
	mt.Contains(t, m.Run("artifact", "list", "--as", "alice"), loose.ID+"  5 bytes", `needed by unread mail, named "sent"`, "2 artifacts, 9 bytes")
	refused := func(says string, args ...string) {
		t.Helper()
		out, err := m.Command(append([]string{"artifact", "remove"}, args...)...).CombinedOutput()
		if mt.Contains(t, string(out), says); err == nil {
			t.Fatal("it did not fail")
		}
	}
	refused("only its owner", "--as", "w", loose.ID)
	refused("not a whole artifact id", "--as", "alice", "nonsense")
	refused("unread mail needs", "--as", "alice", loose.ID, sent.ID)
	m.Run("artifact", "remove", "--as", "alice", loose.ID)
	refused("has no artifact", "--as", "alice", loose.ID)
	if _, err := m.w.Artifacts.Open(t.Context(), loose.ID); !errors.Is(err, message.NotFound) {
		t.Fatalf("opening it gave %v", err)
	}
	m.Run("artifact", "remove", "--as", "alice", "--force", sent.ID)
	files, err := m.alice.Conn.Store.Info(t.Context(), wire.FileStream("alice"))
	mt.Must(t, err)
	mt.Equal(t, []uint64{files.State.Bytes}, []uint64{0})
}

func TestAnArtifactWithNoLabelIsListedAndRemovedByItsStoredName(t *testing.T) {
	m := newRoleMesh(t)
	const size = 300_000
	_, err := m.alice.Artifacts.Put(t.Context(), "old", strings.NewReader(strings.Repeat("x", size)))
	mt.Must(t, err)
	stored, err := m.alice.Conn.Store.Last(t.Context(), wire.FileStream("alice"), wire.Piece("alice", "*", artifact.HeadPiece))
	var head artifact.Piece
	mt.Must(t, errors.Join(err, wire.Decode(stored.Data, &head)))
	head.Label = nil
	_, err = m.alice.Conn.Store.Put(t.Context(), stored.Subject, head)
	mt.Must(t, err)
	e := m.listed()[0]
	mt.Equal(t, []any{e.ID, e.Size}, []any{wire.FromEnd(stored.Subject, 1), int64(size)})
	m.Run("artifact", "remove", "--as", "alice", e.ID)
	mt.Equal(t, m.listed(), nil)
}

func TestAHoldEndsEvenIfItsReadersWordIsLost(t *testing.T) {
	m := newRoleMesh(t, "--keep", "1s")
	m.Run("dm", "--as", "alice", "w", "see", "--attach", m.attachment("read").ID)
	position, revision, err := m.w.Conn.Feeds.LoadPosition(t.Context(), "w")
	mt.Must(t, err)
	box, err := m.w.Conn.Feeds.Extent(t.Context(), feed.Mailbox("w"))
	mt.Must(t, err)
	position.Track(feed.MailTrack).Done.Add(0, box.Last)
	_, err = m.w.Conn.Feeds.SavePosition(t.Context(), position, revision)
	mt.Must(t, err)
	m.Run("dm", "--as", "alice", "w", "see", "--attach", m.attachment("unread").ID)
	mt.Eventually(t, "the read one is collected", func() bool {
		mt.Must(t, artifact.NewStore(m.alice.Conn).Tidy(t.Context()))
		return len(m.listed()) < 2
	})
	mt.Equal(t, m.survivors(), []string{"unread: unread mail"})
}
