package inbox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/message"
)

// An agent's attention, and a channel's mode, which outranks it.
const (
	Open  = "open"
	DND   = "dnd"
	Focus = "focus"

	Normal = "normal"
	Quiet  = "quiet"
	Muted  = "muted"
)

// DefaultReplay is how many earlier posts a new member gets.
const DefaultReplay = 20

// channel is a membership that is not muted. Its two lanes share a track.
type channel struct {
	mesh.Membership
	live, replay *lane
}

// readable reports whether reads show the channel's ordinary posts. Those left
// out stay on the broker, so their recall is in order and has no gaps.
func (ch *channel) readable(attention string) bool { return ch.Mode == Quiet || attention != Focus }

func (ch *channel) wakes(attention string) bool { return ch.Mode == Normal && attention == Open }

// Attention returns the agent's attention.
func (in *Inbox) Attention() string { return cmp.Or(in.conn.Card().Attention, DND) }

// trackName differs for each time of joining, so that an old position cannot hide the new replay.
func trackName(channel string, m mesh.Membership) string {
	return fmt.Sprintf("#%s@%d", channel, m.Joined)
}

// Update changes the agent's card, and the inbox with it.
func (in *Inbox) Update(ctx context.Context, change func(*mesh.Card)) error {
	return in.withTurn(ctx, func() error {
		if err := in.conn.UpdateCard(ctx, change); err != nil || !in.opened.Load() {
			return err
		}
		defer in.locked(func() { in.arrived(true) })
		return in.followCard(ctx)
	})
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
	m, member := in.conn.Card().Channels[name]
	j = Joined{Channel: name, Mode: cmp.Or(mode, m.Mode, Normal), Already: member}
	if j.Mode == m.Mode {
		return j, nil
	}
	if j.Created, err = in.conn.Register(ctx, message.Channel, name); err != nil {
		return j, err
	}
	feed := mesh.Posts(name, "*")
	extent, err := in.conn.Extent(ctx, feed)
	if err != nil {
		return j, err
	}
	switch {
	case !member:
		after, err := in.conn.Rewind(ctx, feed, extent.Last, replay)
		if err != nil {
			return j, err
		}
		m = mesh.Membership{Joined: extent.Last, Heard: extent.Last, After: max(after, extent.First-1)}
	case m.Mode == Muted:
		m.After, m.Heard = extent.Last, extent.Last
	}
	m.Mode = j.Mode
	return j, in.Update(ctx, func(card *mesh.Card) { card.Channels[name] = m })
}

// Leave ends a membership, and reports whether there was one.
func (in *Inbox) Leave(ctx context.Context, name string) (bool, error) {
	if _, member := in.conn.Card().Channels[name]; !member {
		return false, in.conn.Require(ctx, message.Channel, name)
	}
	return true, in.Update(ctx, func(card *mesh.Card) { delete(card.Channels, name) })
}

// SkipReplay marks all waiting replay as read, and returns how much there was. Mentions stay.
func (in *Inbox) SkipReplay(ctx context.Context) (skipped int, err error) {
	if err := in.catchUp(ctx); err != nil {
		return 0, err
	}
	ends := map[string]uint64{}
	in.locked(func() {
		for name, ch := range in.channels {
			ends[name] = ch.replay.newest
			skipped += ch.replay.waiting + len(ch.replay.entries)
		}
	})
	return skipped, in.Update(ctx, func(card *mesh.Card) {
		for name, m := range card.Channels {
			m.After = max(m.After, ends[name])
			card.Channels[name] = m
		}
	})
}

// followCard makes the lanes match the agent's card. It needs the turn.
func (in *Inbox) followCard(ctx context.Context) error {
	card := in.conn.Card()
	added := map[string]*channel{}
	var dropped []string
	in.locked(func() {
		for name, ch := range in.channels {
			if m, ok := card.Channels[name]; !ok || m.Mode == Muted || m.Joined != ch.Joined {
				in.evict(func(e *entry) bool { return e.Channel == name })
				delete(in.channels, name)
				dropped = append(dropped, name)
			} else if ch.Membership = m; m.After >= ch.replay.newest {
				in.evict(func(e *entry) bool { return e.lane == ch.replay })
				ch.replay.cursor, ch.replay.waiting = ch.replay.newest, 0
			}
		}
		current := map[string]bool{}
		for name, m := range card.Channels {
			current[trackName(name, m)] = true
			if m.Mode != Muted && in.channels[name] == nil {
				feed, track := mesh.Posts(name, "*"), in.position.Track(trackName(name, m))
				added[name] = &channel{m, &lane{feed: feed, track: track}, &lane{feed: feed, track: track, replay: true}}
				in.channels[name] = added[name]
			}
		}
		maps.DeleteFunc(in.position.Tracks, func(name string, _ *mesh.Track) bool { return strings.HasPrefix(name, "#") && !current[name] })
	})
	for _, name := range dropped {
		in.watch.Unfollow(name)
	}
	err := in.start(ctx, added)
	if err != nil {
		in.locked(func() { maps.DeleteFunc(in.channels, func(name string, _ *channel) bool { return added[name] != nil }) })
		in.kick()
	}
	return err
}

// start splits new channels into replay and live at the stream's present end.
func (in *Inbox) start(ctx context.Context, added map[string]*channel) error {
	if len(added) == 0 {
		return nil
	}
	// Followed first, so that no post falls between the end and the news.
	for name := range added {
		if err := in.watch.Follow(name); err != nil {
			return err
		}
	}
	extent, err := in.conn.Extent(ctx, mesh.Posts("*", "*"))
	if err != nil {
		return err
	}
	for name, ch := range added {
		var unread mesh.Spans
		in.locked(func() {
			end := extent.Last
			if in.opened.Load() {
				end = max(ch.Joined, ch.After)
			}
			ch.live.cursor, ch.live.waiting, ch.live.stale = end, 0, max(ch.live.newest, extent.Last) > end
			ch.replay.cursor, ch.replay.newest = min(ch.After, end), end
			in.reportGap(name, ch, extent)
			unread = ch.live.track.Done.Gaps(ch.replay.cursor, end)
		})
		waiting, err := in.count(ctx, name, unread)
		if err != nil {
			return err
		}
		in.locked(func() { ch.replay.waiting = waiting })
	}
	return nil
}

// reportGap warns if posts may have aged out unread. It needs mu.
func (in *Inbox) reportGap(name string, ch *channel, extent mesh.Extent) {
	track, gone := ch.live.track, extent.First-1
	if track.Done.Skip(ch.After) >= gone {
		return
	}
	track.Done.Add(0, gone)
	maps.DeleteFunc(track.Shown, func(seq uint64, _ mesh.Mark) bool { return seq <= gone })
	in.edits++
	in.position.Note(fmt.Sprintf("unread posts in #%s may be gone: they were older than the space keeps.", name))
}

// count returns how many posts by others lie in spans of a channel.
func (in *Inbox) count(ctx context.Context, channel string, spans mesh.Spans) (n int, err error) {
	between := func(from string, sp mesh.Span) int {
		var all, later int
		if err == nil {
			all, err = in.conn.Count(ctx, mesh.Posts(channel, from), sp.After)
		}
		if err == nil && all > 0 {
			later, err = in.conn.Count(ctx, mesh.Posts(channel, from), sp.UpTo)
		}
		return all - later
	}
	for _, sp := range spans {
		if posts := between("*", sp); posts > 0 {
			n += posts - between(in.conn.Agent(), sp)
		}
	}
	return max(0, n), err
}
