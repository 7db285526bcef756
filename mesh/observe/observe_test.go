package observe_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/mesh/observe"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// space has a post, a request and two mails for bob, who is offline.
func space(t *testing.T) (m *mt.Mesh, all *observe.Observer, alice *mt.Agent) {
	t.Parallel()
	m = mt.New(t)
	m.Run("status", "--as", "bob", "--role", "work")
	alice = m.Start("alice", "--join", "news")
	alice.DM("bob", "first mail")
	alice.Post("news", "a post")
	alice.Ask("work", "a request")
	alice.DM("bob", "Second mail")
	return m, observe.New(m.Operator().Conn), alice
}

func TestRecentMergesAndFilters(t *testing.T) {
	_, all, _ := space(t)
	for _, c := range []struct {
		filter observe.Filter
		n      int
		want   []string
	}{
		{observe.Filter{}, 3, []string{"a post", "a request", "Second mail"}},
		{observe.Filter{With: "Bob"}, 9, []string{"first mail", "Second mail"}},
		{observe.Filter{Channel: "#news"}, 9, []string{"a post"}},
		{observe.Filter{Role: "work"}, 9, []string{"a request"}},
		{observe.Filter{Query: "second"}, 9, []string{"Second mail"}},
	} {
		items, err := all.Recent(t.Context(), c.filter, time.Time{}, c.n)
		mt.Must(t, err)
		mt.Equal(t, mt.Texts(items), c.want)
	}
	if _, err := all.Recent(t.Context(), observe.Filter{With: "bobb"}, time.Time{}, 1); !errors.Is(err, message.NotFound) {
		t.Errorf("an unknown name gave %v", err)
	}
}

func TestSnapshotCountsAnOfflineBacklogAndClearsNothing(t *testing.T) {
	m, all, _ := space(t)
	for _, unread := range []int{2, 0} {
		s, err := all.Snapshot(t.Context())
		mt.Must(t, err)
		bob := s.Agents[1]
		mt.Equal(t, []any{bob.Name, bob.Online, bob.Unread, len(s.Queues[0].Open), fmt.Sprint(s.Talk)},
			[]any{"bob", false, unread, 1, "[{alice bob 2} {alice #news 1}]"})
		m.Run("inbox", "--ack", "--as", "bob")
	}
}

func TestAnAgentSeesNoOthersMail(t *testing.T) {
	m, _, _ := space(t)
	m.Run("status", "--as", "eve")
	cred, err := m.Keys().Issue(mt.Space, "eve", nil)
	mt.Must(t, err)
	conn, err := mesh.Connect(mesh.Options{Credential: cred, Route: mesh.Route{Dial: m.Broker().Dial}})
	mt.Must(t, err)
	defer conn.Close()
	items, err := observe.New(conn).Recent(t.Context(), observe.Filter{}, time.Time{}, 9)
	mt.Must(t, err)
	mt.Equal(t, mt.Texts(items), []string{"a post"})
	if _, err := observe.New(conn).ReceiptsOf(t.Context(), "alice", nil); !errors.Is(err, message.Denied) {
		t.Errorf("asking for alice's receipts gave %v", err)
	}
}

func TestFollowReportsNewMessagesWithTheirRecipient(t *testing.T) {
	_, all, alice := space(t)
	ctx, cancel := context.WithTimeout(t.Context(), mt.Patience)
	defer cancel()
	var got []string
	_ = all.Follow(ctx, observe.Filter{Kind: message.DM}, func(e observe.Event) error {
		if e.Following {
			alice.Post("news", "passed over")
			alice.DM("bob", "live")
		} else if e.Message != nil {
			got = append(got, e.Message.To, e.Message.Text)
			cancel()
		}
		return nil
	})
	mt.Equal(t, got, []string{"bob", "live"})
}

func TestListingStreamsGivesUpSoonOnAClusterThatIsMostlyDown(t *testing.T) {
	t.Parallel()
	c := mt.NewCluster(t)
	c.Run("status", "--as", "bob")
	all := observe.New(c.Operator().Conn)
	c.Kill(0)
	c.Kill(1)
	// A surviving leader may still answer, until it notices that it is alone.
	var err error
	mt.Eventually(t, "the listing to fail", func() bool { _, err = all.Streams(t.Context(), ""); return err != nil })
	if !errors.Is(err, message.Unreachable) || !strings.Contains(err.Error(), "ten seconds") {
		t.Errorf("the listing gave %v", err)
	}
}
