package observe

import (
	"context"
	"time"

	"github.com/meshmail/meshmail/mesh/admin"
)

// Usage is what a space holds.
type Usage struct {
	Agents []string `json:"agents"`
	Online []string `json:"online"`
	// Unread counts unread mail and open requests.
	Unread  int       `json:"unread"`
	Bytes   uint64    `json:"bytes"`
	LastUse time.Time `json:"lastUse,omitzero"`
}

// UsageOf sums up an operator's space.
func UsageOf(ctx context.Context, op *admin.Operator) (Usage, error) {
	u := Usage{Agents: []string{}, Online: []string{}}
	if used, err := op.Directory.InUse(ctx); !used || err != nil {
		return u, err
	}
	streams, err := op.Store.Streams(ctx, "")
	if err != nil {
		return u, err
	}
	for _, s := range streams {
		if u.Bytes += s.State.Bytes; s.State.Msgs > 0 && s.State.LastTime.After(u.LastUse) {
			u.LastUse = s.State.LastTime
		}
	}
	snapshot, err := New(op.Conn).Snapshot(ctx)
	for _, a := range snapshot.Agents {
		if u.Agents, u.Unread = append(u.Agents, a.Name), u.Unread+a.Unread; a.Online {
			u.Online = append(u.Online, a.Name)
		}
	}
	for _, q := range snapshot.Queues {
		if len(q.Holders) == 0 { // or a holder has counted them
			u.Unread += len(q.Open) + q.MoreOpen
		}
	}
	return u, err
}
