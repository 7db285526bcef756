package machine

import (
	"math"
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh/message"
)

// The ranks, most urgent first. A rank is the messages of whole cursors, which fill assigns, in the order that
// they were stored. So to rank some mail above the rest, give it a cursor of its own, as requests have.
const (
	mailRank = iota
	requestRank
	mentionRank
	liveRank
	replayRank
	rankCount
)

// fill fetches, rank by rank, until the buffer has twice what an answer can show.
func (t *try) fill(q Query) (ranks [rankCount]rank) {
	var cursors [rankCount][]*cursor
	if t.usable(t.mailbox) {
		cursors[mailRank], cursors[requestRank] = []*cursor{t.mail}, []*cursor{t.requests}
	}
	if ref, _ := message.ParseID(q.ReplyTo); t.usable(t.posts) && (q.ReplyTo == "" || ref.Store == t.posts.feed.Store) {
		cursors[mentionRank], cursors[liveRank], cursors[replayRank] = []*cursor{t.mentions}, t.channelCursors(false, true), t.channelCursors(true, true)
	}
	want := 2 * q.Budget
	for i, group := range cursors {
		r := t.rank(group, q, t.now)
		ranks[i] = r
		if want -= r.weight; i == mentionRank && r.full {
			want = 0 // a channel's posts may be more mentions
		}
		if want <= 0 || r.full {
			continue
		}
		fetch := func(c *cursor) {
			t.fetch(c, min(max(t.limits.page, q.Budget/256), 2048), max(4096, 4*q.Budget/len(group)))
		}
		for _, c := range r.stuck {
			fetch(c)
		}
		switch {
		case r.behind == nil:
		case q.ReplyTo != "" && i == mailRank:
			t.seek(q.ReplyTo)
		case q.ReplyTo != "" && r.behind.holds(t.limits.live): // posts are not searched further than this
		default:
			if fetch(r.behind); !r.behind.stuck(t.now) {
				want = 0 // the lower ranks' turn comes once this one is filled
			}
		}
	}
	return ranks
}

// rank is a look at the cursors whose messages are equally urgent.
type rank struct {
	// ready is what a read may show, in order, and weight its share of an answer.
	ready  []*entry
	weight int
	// unlisted counts the buffered messages that must wait.
	unlisted int
	// behind is the cursor to fetch from next, if any has more. stuck are those that are passed over for now.
	behind *cursor
	stuck  []*cursor
	full   bool
	// midway says that a long message waits for its last part to be confirmed.
	midway bool
}

// weight is an entry's share of an answer. A large message weighs little, so that the messages behind it are fetched too.
func (e *entry) weight(budget int) int { return 64 + min(len(e.Text), budget/8) }

// merge returns the entries of cursors by sequence, and the rank with its behind and stuck. Entries
// above inOrder must wait, since a cursor that is behind may yet bring an earlier message.
func (m *Machine) merge(cursors []*cursor, now time.Time) (r rank, entries []*entry, inOrder uint64) {
	for _, c := range cursors {
		switch {
		case !c.more() || c.channel != nil && !c.channel.readable(m.Attention()):
		case c.stuck(now) && c.channel != nil:
			r.stuck = append(r.stuck, c)
		case r.behind == nil || c.fetchedUpTo < r.behind.fetchedUpTo:
			r.behind = c
		}
		if len(cursors) == 1 {
			entries = c.entries
		} else {
			entries = append(entries, c.entries...)
		}
	}
	if len(cursors) > 1 {
		slices.SortFunc(entries, bySeq)
	}
	if r.behind == nil || r.behind == m.mentions {
		return r, entries, math.MaxUint64
	}
	return r, entries, r.behind.fetchedUpTo + 1
}

func (m *Machine) rank(cursors []*cursor, q Query, now time.Time) rank {
	r, entries, inOrder := m.merge(cursors, now)
	var held load
	// The rest of a long message, and what follows it from its sender or channel, wait for its confirmation.
	var waits map[string]bool
	for _, e := range entries {
		free := e.free(now)
		if !free || e.Seq <= inOrder {
			held = held.with(e)
		}
		switch {
		case e.seen, q.ReplyTo != "" && e.ReplyTo != q.ReplyTo:
		case !free && e.midway():
			if waits == nil {
				waits = map[string]bool{}
			}
			waits[e.From], waits["#"+e.Channel] = true, e.Channel != ""
			r.unlisted, r.midway = r.unlisted+1, r.midway || e.reader != 0
		case !free:
		case q.ReplyTo == "" && e.Seq > inOrder, r.weight > 4*q.Budget, waits != nil && (waits[e.From] || waits["#"+e.Channel]):
			r.unlisted++
		default:
			r.ready, r.weight = append(r.ready, e), r.weight+e.weight(q.Budget)
		}
	}
	r.full = held.reaches(m.limits.held)
	return r
}
