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
	for _, kind := range []string{wire.ChannelEntry, wire.RoleEntry} {
		err = errors.Join(err, o.purge(ctx, wire.Directory, wire.Entry(kind, "*")))
	}
	for _, s := range streams {
		if isA(s.Config.Name, wire.Posts, wire.Claims, wire.RoleStream("")) {
			err = errors.Join(err, o.purge(ctx, s.Config.Name, ""))
		}
	}
	return err
}

// purge removes a stream's messages on a subject, or all of them if that is empty.
func (o *Operator) purge(ctx context.Context, name, subject string) error {
	stream, err := o.JetStream().Stream(ctx, name)
	if err != nil {
		return err
	}
	return stream.Purge(ctx, jetstream.WithPurgeSubject(subject))
}
