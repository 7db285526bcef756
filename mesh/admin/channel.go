package admin

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// UnreadPosts returns, for each member of a channel, how many of its posts that member has yet to read.
func (o *Operator) UnreadPosts(ctx context.Context, channel string) (map[string]int, error) {
	if err := o.require(ctx, message.Channel, channel); err != nil {
		return nil, err
	}
	cards, err := o.Directory.Cards(ctx, nil)
	if err != nil {
		return nil, err
	}
	posts, err := o.Feeds.Extent(ctx, feed.Posts(channel, "*"))
	if err != nil {
		return nil, err
	}
	unread := map[string]int{}
	for agent, card := range cards {
		m, member := card.Channels[channel]
		if !member {
			continue
		}
		if unread[agent] = 0; m.Mode == directory.Muted {
			continue
		}
		position, _, err := o.Feeds.LoadPosition(ctx, agent)
		if err == nil {
			unread[agent], err = o.As(agent).Feeds.CountPosts(ctx, channel, position.Track(m.Track(channel)).Done.Gaps(m.After, posts.Last))
		}
		if err != nil {
			return nil, err
		}
	}
	return unread, nil
}

// RemoveChannel deletes a channel's posts, and ends its members' memberships.
// Its name goes last, so that an interrupted removal can be repeated.
func (o *Operator) RemoveChannel(ctx context.Context, channel string) error {
	unlock, err := o.keys.lock()
	if err != nil {
		return err
	}
	defer unlock()
	cards, err := o.Directory.Cards(ctx, nil)
	if err != nil {
		return err
	}
	for agent, card := range cards {
		if _, member := card.Channels[channel]; member {
			if err := o.As(agent).Directory.UpdateCard(ctx, func(card *directory.Card) { delete(card.Channels, channel) }); err != nil {
				return err
			}
		}
	}
	// Until the purge is done, the start of the posts may move as far as their end.
	if err := o.markRemoved(ctx, func(s jetstream.StreamState) uint64 { return s.LastSeq + 1 }); err != nil {
		return err
	}
	for _, subject := range []string{wire.Post(channel, "*"), wire.Mention("*", channel, "*")} {
		if err := o.Store.Purge(ctx, wire.Posts, subject, 0); err != nil {
			return err
		}
	}
	if err := o.markRemoved(ctx, func(s jetstream.StreamState) uint64 { return s.FirstSeq }); err != nil {
		return err
	}
	return o.Store.Purge(ctx, wire.Directory, wire.Entry(wire.ChannelEntry, channel), 0)
}

func (o *Operator) markRemoved(ctx context.Context, next func(jetstream.StreamState) uint64) error {
	return o.update(ctx, wire.Posts, func(ctx context.Context, posts *jetstream.StreamInfo) error {
		wire.SetRemoved(&posts.Config, wire.FirstKept(posts), next(posts.State))
		_, err := o.Store.JetStream().UpdateStream(ctx, posts.Config)
		return err
	})
}
