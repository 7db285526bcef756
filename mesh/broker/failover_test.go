package broker_test

import (
	"context"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/message"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// everyStream reports whether each stream of the space answers, and its Raft group meets a condition.
func everyStream(t *testing.T, op *admin.Operator, within time.Duration, meets func(stream string, group *jetstream.ClusterInfo) bool) bool {
	ctx, cancel := context.WithTimeout(t.Context(), within)
	defer cancel()
	names, all := op.JetStream().StreamNames(ctx), true
	for name := range names.Name() {
		stream, err := op.JetStream().Stream(ctx, name)
		all = err == nil && meets(name, stream.CachedInfo().Cluster) && all
	}
	return all && names.Err() == nil
}

// leadAll makes the first node the leader of every stream.
func leadAll(t *testing.T, c *mt.Cluster, op *admin.Operator) (node string) {
	node = filepath.Base(c.Nodes[0])
	c.AwaitReplicas()
	mt.Eventually(t, node+" leads every stream", func() bool {
		return everyStream(t, op, 2*time.Second, func(stream string, group *jetstream.ClusterInfo) bool {
			if group.Leader != node && group.Leader != "" {
				request := fmt.Appendf(nil, `{"placement":{"preferred":%q}}`, node)
				_, _ = op.JetStream().Conn().Request("$JS.API.STREAM.LEADER.STEPDOWN."+stream, request, time.Second) // the next round asks again
			}
			return group.Leader == node
		})
	})
	return node
}

func TestStoppedNodeHandsOverFirstAndNoSendFails(t *testing.T) {
	t.Parallel()
	c := mt.NewCluster(t)
	ann, bob, op := c.Start("ann"), c.Start("bob"), c.Operator()
	var sent []string
	// A busy machine can outlast the second that a node waits, so the node may be stopped more than once.
	mt.Eventually(t, "a client of the stopping node sees a new leader of every stream", func() (handedOver bool) {
		node, nc := leadAll(t, c, op), op.JetStream().Conn()
		mt.Eventually(t, "the operator is a client of "+node, func() bool {
			name := nc.ConnectedServerName()
			if name != node && name != "" {
				mt.Must(t, nc.ForceReconnect())
			}
			return name == node
		})
		var stopping errgroup.Group
		var stopped atomic.Bool
		stopping.Go(func() error {
			defer stopped.Store(true)
			return c.Command("down", "--node", c.Nodes[0]).Run()
		})
		stopping.Go(func() error {
			for !handedOver && !stopped.Load() {
				handedOver = everyStream(t, op, 200*time.Millisecond, func(_ string, group *jetstream.ClusterInfo) bool {
					return group.Leader != "" && group.Leader != node
				}) && nc.ConnectedServerName() == node
			}
			return nil
		})
		var longest time.Duration
		for !stopped.Load() {
			began := time.Now()
			sent = append(sent, ann.DM("bob", "while it stops"))
			longest = max(longest, time.Since(began))
		}
		mt.Must(t, stopping.Wait())
		if t.Logf("the longest send took %s", longest); !handedOver {
			c.Restart(0)
		}
		return handedOver
	})
	sent = append(sent, ann.DM("bob", "afterwards"))
	var read []string
	mt.Eventually(t, "all the mail is read", func() bool {
		read = append(read, message.IDs(bob.Drain())...)
		return len(read) >= len(sent)
	})
	mt.Equal(t, read, sent)
}
