package machine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/feed"
)

// An agent's attention, and a channel's mode, which outranks it.
const (
	Open  = "open"
	DND   = "dnd"
	Focus = "focus"

	Normal = "normal"
	Quiet  = "quiet"
	Muted  = directory.Muted
)

// channel is a membership that is not muted. Its two cursors share a track.
type channel struct {
	directory.Membership
	name         string
	live, replay *cursor
	// started says that a check of the posts has split the channel into replay and live.
	started bool
	// joinedLate says that the agent joined under this process, so that replay ends at the join.
	joinedLate bool
}

// readable reports whether reads show the channel's ordinary posts. Those left
// out stay on the broker, so their recall is in order and has no gaps.
func (ch *channel) readable(attention string) bool { return ch.Mode == Quiet || attention != Focus }

func (ch *channel) wakes(attention string) bool { return ch.Mode == Normal && attention == Open }

func (ch *channel) cursorOf(seq uint64) *cursor {
	if seq <= ch.replay.newest {
		return ch.replay
	}
	return ch.live
}

// AttentionOf returns the attention that a card stands for.
func AttentionOf(card directory.Card) string { return cmp.Or(card.Attention, DND) }

// Attention returns the agent's attention.
func (m *Machine) Attention() string { return AttentionOf(m.card) }

func (m *Machine) channelCursors(replay, onlyReadable bool) (cursors []*cursor) {
	for _, ch := range m.ordered {
		switch {
		case onlyReadable && !ch.readable(m.Attention()):
		case replay:
			cursors = append(cursors, ch.replay)
		default:
			cursors = append(cursors, ch.live)
		}
	}
	return cursors
}

// SetCard makes the cursors match the agent's card. News of its channels must already be flowing.
func (m *Machine) SetCard(card directory.Card) {
	m.card = card
	for _, ch := range m.ordered {
		now, member := card.Channels[ch.name]
		if !member || now.Mode == Muted || now.Joined != ch.Joined || now.After < ch.After {
			for _, c := range []*cursor{ch.live, ch.replay, m.mentions} {
				m.removeFrom(c, func(e *entry) bool { return e.Channel == ch.name })
			}
			delete(m.channels, ch.name)
		} else if ch.Membership = now; now.After >= ch.replay.newest {
			m.removeFrom(ch.replay, func(*entry) bool { return true })
			ch.replay.fetchedUpTo = ch.replay.newest
		}
	}
	for name, membership := range card.Channels {
		if membership.Mode == Muted || m.channels[name] != nil {
			continue
		}
		ch := &channel{Membership: membership, name: name, joinedLate: m.followed}
		c := cursor{source: source{what: "#" + name}, stream: m.posts, feed: feed.Posts(name, "*"), track: m.position.Track(membership.Track(name)), channel: ch}
		ch.live, ch.replay, m.channels[name] = new(c), new(c), ch
		m.doubt(m.posts)
		m.outdate(&m.mentions.source)
	}
	m.ordered = slices.SortedFunc(maps.Values(m.channels), func(a, b *channel) int { return strings.Compare(a.name, b.name) })
	m.arrived(m.followed)
	m.followed = true
	m.dropOldTracks()
}

func (m *Machine) dropOldTracks() {
	if !m.followed {
		return
	}
	current := map[string]bool{}
	for name, membership := range m.card.Channels {
		current[membership.Track(name)] = true
	}
	maps.DeleteFunc(m.position.Tracks, func(name string, _ *feed.Track) bool { return strings.HasPrefix(name, "#") && !current[name] })
}

// startChannels splits new channels into replay and live.
func (m *Machine) startChannels(posts feed.Extent) {
	for _, ch := range m.ordered {
		live, replay := ch.live, ch.replay
		if !ch.started {
			split := posts.Last
			if ch.started = true; ch.joinedLate {
				split = min(split, max(ch.Joined, ch.After))
			}
			replay.fetchedUpTo, replay.newest, live.fetchedUpTo, live.waiting = min(ch.After, split), split, split, 0
			if m.reportGap(replay, posts.First-1); replay.track.Done.Skip(replay.fetchedUpTo) < split {
				replay.stale = always
			}
			if max(live.newest, posts.Last) > split {
				live.stale = always
			}
		}
		// Posts whose news was lost may have aged out since. Only a fetch up to the end finds that.
		live.newest = max(live.newest, posts.Last)
	}
}

// reportGap moves a channel's cursor over posts that have left the stream, and warns if some may have been unread.
func (m *Machine) reportGap(c *cursor, gone uint64) {
	if c.replay() {
		gone = min(gone, c.newest)
	}
	if c.track.Done.Skip(max(c.fetchedUpTo, c.emptyUpTo)) < gone {
		m.Note(fmt.Sprintf("unread posts in #%s may be gone: the space no longer keeps them.", c.channel.name))
	}
	c.skipTo(gone)
	maps.DeleteFunc(c.track.Shown, func(seq uint64, _ feed.Mark) bool { return c.track.Done.Has(seq) })
}

// Count counts the posts by others in some spans of a channel. It ends with [Count.Done].
type Count struct {
	ticket
	Channel string
	Spans   feed.Spans
	cursor  *cursor
}

// Done ends a Count.
func (job Count) Done(m *Machine, n int) {
	if !m.accept(job.ticket) {
		return
	}
	for _, e := range m.mentions.entries {
		if e.Channel == job.Channel && job.Spans.Has(e.Seq) {
			n--
		}
	}
	job.cursor.waiting = max(0, n)
}

// Replay returns where each channel's replay ends, and how much of it is unread.
func (m *Machine) Replay() (ends map[string]uint64, unread int) {
	ends = map[string]uint64{}
	for _, ch := range m.ordered {
		ends[ch.name], unread = ch.replay.newest, unread+ch.replay.unfetched()+len(ch.replay.entries)
	}
	return ends, unread
}

// Maintain has the next Refresh check every stream, and move silent channels up to the end of
// theirs. Otherwise other channels' posts ageing out would be taken for a gap after a restart.
func (m *Machine) Maintain() {
	m.doubtAll()
	for _, ch := range m.ordered {
		ch.live.settling, ch.replay.settling = ch.live.unfetched() == 0, ch.replay.unfetched() == 0
	}
}

// Maintained has the next Store write the position, so that it has what Maintain moved.
func (m *Machine) Maintained() { m.edits++ }
