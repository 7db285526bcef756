package admin_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func kindsIn(t *testing.T, op *admin.Operator) (kinds []string) {
	streams, err := op.Store.Streams(t.Context(), "")
	mt.Must(t, err)
	for _, s := range streams {
		kind, _ := wire.KindOf(s.Config.Name)
		kinds = append(kinds, kind.Name)
	}
	return slices.Sorted(slices.Values(kinds))
}

func kindsOf(entries ...string) (kinds []string) {
	for _, kind := range wire.Kinds {
		if entries == nil || slices.Contains(entries, kind.Entry) {
			kinds = append(kinds, kind.Name)
		}
	}
	return slices.Sorted(slices.Values(kinds))
}

func TestEveryKindIsSetUpBackedUpAndForgotten(t *testing.T) {
	t.Parallel()
	ctx, op := t.Context(), mt.New(t).Operator()
	mt.Must(t, errors.Join(op.Provision(ctx, "bob", []string{"work"}, admin.Limits{}), op.ProvisionFiles(ctx, "bob")))
	mt.Equal(t, kindsIn(t, op), kindsOf())

	file, err := os.Create(filepath.Join(t.TempDir(), "backup"))
	mt.Must(t, err)
	_, err = op.Backup(ctx, file)
	mt.Must(t, errors.Join(err, file.Close()))
	backup, err := admin.OpenBackup(file.Name(), true)
	mt.Must(t, err)
	other := mt.New(t).Operator()
	_, err = other.Restore(ctx, backup)
	mt.Must(t, errors.Join(err, backup.Close()))
	mt.Equal(t, kindsIn(t, other), kindsOf())

	mt.Must(t, op.Forget(ctx, "bob", admin.Loss{}))
	mt.Equal(t, kindsIn(t, op), kindsOf("", wire.RoleEntry))
	promised, err := op.Directory.PromisedStreams(ctx)
	mt.Must(t, err)
	mt.Equal(t, promised, wire.Promised(wire.RoleEntry, "work"))
}

func TestForgetStopsAtMoreLossThanWasAgreedTo(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	ctx, op, alice := t.Context(), m.Operator(), m.Start("alice")
	mt.Must(t, op.Provision(ctx, "bob", nil, admin.Limits{}))
	alice.DM("bob", "one")
	agreed, err := op.Loss(ctx, "bob")
	mt.Must(t, err)
	alice.DM("bob", "two")
	for name, want := range map[string]message.Code{"bob": message.Conflict, "alice": message.Conflict, "nobody": message.NotFound} {
		if err := op.Forget(ctx, name, agreed); !errors.Is(err, want) {
			t.Errorf("forgetting %s gave %v", name, err)
		}
	}
	mt.Equal(t, mt.Texts(m.Start("bob").Drain()), []string{"one", "two"})
}

func TestMailboxLimitStaysUntilItIsGivenAgain(t *testing.T) {
	t.Parallel()
	ctx, op := t.Context(), mt.New(t).Operator()
	for _, c := range []struct{ given, want int }{{10, 10}, {0, 10}, {20, 20}} {
		mt.Must(t, op.Provision(ctx, "bob", nil, admin.Limits{Mailbox: c.given}))
		box, err := op.Store.Info(ctx, wire.MailStream("bob"))
		mt.Must(t, err)
		mt.Equal(t, []int64{box.Config.MaxMsgs}, []int64{int64(c.want)})
	}
}

func TestAnAgentOfAnEarlierLayoutGainsTodaysSubjects(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	m.Run("status", "--as", "bob")
	op := m.Operator()
	claims, err := op.Store.Info(t.Context(), wire.Claims)
	mt.Must(t, err)
	all := claims.Config.Subjects
	claims.Config.Subjects = all[:1]
	_, err = op.Store.JetStream().UpdateStream(t.Context(), claims.Config)
	mt.Must(t, errors.Join(err, os.Remove(filepath.Join(m.Home.AgentDir(mt.Space, "bob"), "roles.layout-"+admin.Layout))))

	m.Run("status", "--as", "bob")
	claims, err = op.Store.Info(t.Context(), wire.Claims)
	mt.Must(t, err)
	mt.Equal(t, claims.Config.Subjects, all)
}
