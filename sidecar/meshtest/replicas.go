package meshtest

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// AwaitReplicas waits until every stream of Space has a leader, and two replicas that are level with it.
func (c *Cluster) AwaitReplicas() {
	c.T.Helper()
	op, since := c.Operator(), time.Now()
	defer op.Close()
	// Until it next hears from a node that was restarted, a leader reports it as it was before.
	behind := func(p *jetstream.PeerInfo) bool { return !p.Current || p.Active == 0 || p.Active > time.Since(since) }
	Eventually(c.T, "every stream has all its replicas", func() bool {
		ctx, cancel := context.WithTimeout(c.T.Context(), 2*time.Second)
		defer cancel()
		names, whole := op.Store.JetStream().StreamNames(ctx), true
		for name := range names.Name() {
			stream, err := op.Store.JetStream().Stream(ctx, name)
			if whole = whole && err == nil; whole {
				group := stream.CachedInfo().Cluster
				whole = group.Leader != "" && len(group.Replicas) == 2 && !slices.ContainsFunc(group.Replicas, behind)
			}
		}
		return whole && names.Err() == nil
	})
}
