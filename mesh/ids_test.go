package mesh_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// issued fails a test if it is given an id twice.
type issued map[string]bool

func (seen issued) add(t *testing.T, ids ...string) {
	t.Helper()
	for _, id := range ids {
		if seen[id] {
			t.Fatalf("id %s was given twice", id)
		}
		seen[id] = true
	}
}

func TestMailboxesWithOneHashGiveDifferentIDs(t *testing.T) {
	t.Parallel()
	const one, other = "agent-9261", "agent-25488"
	mt.Equal(t, []message.Store{message.StoreOf(wire.MailStream(one))}, []message.Store{message.StoreOf(wire.MailStream(other))})
	for _, forget := range []bool{false, true} {
		m, seen := mt.New(t), issued{}
		alice := m.Start("alice")
		m.Run("status", "--as", one)
		seen.add(t, alice.DM(one, "first"))
		if forget {
			m.Run("forget", one, "--yes")
		}
		second := m.Start(other)
		id := alice.DM(other, "second")
		mt.Contains(t, second.Call("mesh_status", nil, nil), "Unread: 1 mail")
		mt.Equal(t, message.IDs(second.Drain()), []string{id})
		m.Run("status", "--as", one)
		seen.add(t, id, alice.DM(one, "third"), alice.DM(other, "fourth"))
	}
}

func TestHolderOfRolesWithOneHashAnswersBoth(t *testing.T) {
	t.Parallel()
	var roles []string
	for byHash := map[message.Store]string{}; roles == nil; {
		role := fmt.Sprint("role-", len(byHash))
		hash := message.StoreOf(wire.RoleStream(role))
		if byHash[hash] != "" {
			roles = []string{byHash[hash], role}
		}
		byHash[hash] = role
	}
	m := mt.New(t)
	alice, bob := m.Start("alice"), m.Start("bob", "--role", roles[0], "--role", roles[1])
	asked := []string{alice.Ask(roles[0], "x"), alice.Ask(roles[1], "x")}
	issued{}.add(t, asked...)
	for _, id := range asked {
		bob.Reply(id, "done")
		mt.Equal(t, []string{alice.Next().ReplyTo}, []string{id})
	}
}

func TestForgetUnderTrafficGivesNoIDTwice(t *testing.T) {
	t.Parallel()
	m, seen := mt.New(t), issued{}
	alice, op := m.Start("alice"), m.Operator()
	mt.Must(t, op.Provision(t.Context(), "bob", nil, admin.Limits{}))
	done := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < 15 && err == nil; i++ {
			if err = op.Forget(t.Context(), "bob", admin.Loss{Unread: message.DefaultMailbox}); err == nil {
				err = op.Provision(t.Context(), "bob", nil, admin.Limits{})
			}
		}
		done <- err
	}()
	for len(done) == 0 {
		if sent, err := alice.C.DM(t.Context(), "bob", "x"); err == nil {
			seen.add(t, sent)
		}
	}
	mt.Must(t, <-done)
	seen.add(t, alice.DM("bob", "x"))
}

func TestRestoreGivesNoIDThatWasGivenAfterTheBackup(t *testing.T) {
	t.Parallel()
	m, seen, path := mt.New(t), issued{}, filepath.Join(t.TempDir(), "backup.zip")
	alice := m.Start("alice", "--join", "news")
	m.Run("status", "--as", "bob", "--join", "news", "--role", "r")
	m.Run("status", "--as", "gone")
	old := alice.DM("bob", "old")
	seen.add(t, old, alice.DM("gone", "x"))
	m.Run("forget", "gone", "--yes")
	m.Run("backup", path)
	// Of the recipients, one is in the backup, one was forgotten before it, and one is set up after it.
	sendAll := func(m *mt.Mesh, alice *mt.Agent) (forBob []string) {
		m.Run("status", "--as", "gone")
		m.Run("status", "--as", "late", "--role", "late")
		forBob = []string{alice.DM("bob", "x"), alice.Ask("r", "x"), alice.Post("news", "x")}
		seen.add(t, append(forBob, alice.DM("gone", "x"), alice.DM("late", "x"), alice.Ask("late", "x"))...)
		return forBob
	}
	sendAll(m, alice)
	for range 2 {
		restored := mt.New(t)
		restored.Run("restore", path)
		sent := sendAll(restored, restored.Start("alice"))
		restored.Run("down")
		restored.Run("up")
		for name, unread := range map[string]int{"bob": 2, "gone": 1, "late": 1} {
			loss, err := restored.Operator().Loss(t.Context(), name)
			mt.Must(t, err)
			mt.Equal(t, []int{loss.Unread}, []int{unread})
		}
		bob := restored.Start("bob", "--role", "r")
		mt.Contains(t, bob.Call("mesh_status", nil, nil), "Unread: 3 mail") // the request counts too
		mt.Equal(t, message.IDs(bob.Drain()), append([]string{old}, sent...))
		mt.Contains(t, bob.Call("mesh_history", client.Args{"with": "alice"}, nil), old, sent[0])
	}
}
