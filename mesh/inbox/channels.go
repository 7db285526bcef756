package inbox

import (
	"cmp"
	"context"

	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/inbox/internal/machine"
	"github.com/meshmail/meshmail/mesh/message"
)

// DefaultReplay is how many earlier posts a new member gets.
const DefaultReplay = 20

// Attention returns the agent's attention.
func (in *Inbox) Attention() string { return machine.AttentionOf(in.conn.Directory.Card()) }

// Update changes the agent's card, and the inbox with it.
func (in *Inbox) Update(ctx context.Context, change func(*directory.Card)) error {
	if err := in.conn.Directory.UpdateCard(ctx, change); err != nil {
		return err
	}
	return in.followCard()
}

// Joined is what Join did.
type Joined struct {
	Channel string `json:"channel"`
	Mode    string `json:"mode"`
	Created bool   `json:"created"`
	// Already says that the agent was a member, and so gets no replay.
	Already bool `json:"already"`
}

// Join makes the agent a member of a channel, which it creates if need be. An
// empty mode keeps a member's own.
func (in *Inbox) Join(ctx context.Context, name, mode string, replay int) (j Joined, err error) {
	m, member := in.conn.Directory.Card().Channels[name]
	j = Joined{Channel: name, Mode: cmp.Or(mode, m.Mode, machine.Normal), Already: member}
	if j.Mode == m.Mode {
		return j, nil
	}
	if j.Created, err = in.conn.Directory.Register(ctx, message.Channel, name); err != nil {
		return j, err
	}
	source := feed.Posts(name, "*")
	extent, err := in.conn.Feeds.Extent(ctx, source)
	if err != nil {
		return j, err
	}
	switch {
	case !member:
		after, err := in.conn.Feeds.Rewind(ctx, source, extent.Last, replay)
		if err != nil {
			return j, err
		}
		m = directory.Membership{Joined: extent.Last, Heard: extent.Last, After: max(after, extent.First-1)}
	case m.Mode == machine.Muted:
		m.After, m.Heard = extent.Last, extent.Last
	}
	m.Mode = j.Mode
	return j, in.Update(ctx, func(card *directory.Card) { card.Channels[name] = m })
}

// Leave ends a membership, and reports whether there was one.
func (in *Inbox) Leave(ctx context.Context, name string) (bool, error) {
	if _, member := in.conn.Directory.Card().Channels[name]; !member {
		return false, in.conn.Directory.Require(ctx, message.Channel, name)
	}
	return true, in.Update(ctx, func(card *directory.Card) { delete(card.Channels, name) })
}

// SkipReplay marks all waiting replay as read, and returns how much there was. Mentions stay.
func (in *Inbox) SkipReplay(ctx context.Context) (skipped int, err error) {
	if _, err := in.State(ctx); err != nil {
		return 0, err
	}
	var ends map[string]uint64
	in.do(func(m *machine.Machine) { ends, skipped = m.Replay() })
	return skipped, in.Update(ctx, func(card *directory.Card) {
		for name, m := range card.Channels {
			m.After = max(m.After, ends[name])
			card.Channels[name] = m
		}
	})
}
