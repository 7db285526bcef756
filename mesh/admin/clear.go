package admin

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/internal/wire"
)

// ClearShared removes a space's channels, posts, roles and requests, once its agents are forgotten.
// The empty streams stay, so that a space of the same name goes on from their last ids.
func (o *Operator) ClearShared(ctx context.Context) error {
	streams, err := o.Streams(ctx)
	purge := func(name string, opts ...jetstream.StreamPurgeOpt) {
		stream, findErr := o.JetStream().Stream(ctx, name)
		if err = errors.Join(err, findErr); findErr == nil {
			err = errors.Join(err, stream.Purge(ctx, opts...))
		}
	}
	for _, kind := range []string{wire.ChannelEntry, wire.RoleEntry} {
		purge(wire.Directory, jetstream.WithPurgeSubject(wire.Entry(kind, "*")))
	}
	for _, s := range streams {
		if isA(s.Config.Name, wire.Posts, wire.Claims, wire.RoleStream("")) {
			purge(s.Config.Name)
		}
	}
	return err
}
