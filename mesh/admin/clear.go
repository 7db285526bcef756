package admin

import (
	"context"
	"errors"

	"github.com/meshmail/meshmail/mesh/internal/wire"
)

// ClearShared removes a space's channels, posts, roles and requests, once its agents are forgotten.
// The empty streams stay, so that a space of the same name goes on from their last ids.
func (o *Operator) ClearShared(ctx context.Context) error {
	streams, err := o.Store.Streams(ctx, "")
	for _, kind := range []string{wire.ChannelEntry, wire.RoleEntry} {
		err = errors.Join(err, o.Store.Purge(ctx, wire.Directory, wire.Entry(kind, "*"), 0))
	}
	for _, s := range streams {
		if !isA(s.Config.Name, wire.Directory, wire.Positions) {
			err = errors.Join(err, o.Store.Purge(ctx, s.Config.Name, "", 0))
		}
	}
	return err
}
