package machine

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/feed"
)

// stream guards the position against a stream that has gone backwards, through damage or an older copy.
// Such a stream gives its sequences out again, and what is marked done would hide the new messages.
// So nothing is read from a stream in doubt until a check has compared it with the position's anchors.
type stream struct {
	source
	name string
	feed feed.Feed
	// generation changes with each doubt, which spoils the jobs under way.
	generation int
	// heard is the last news. reused, unless 0, is a sequence that news has shown to be given twice.
	heard  feed.Anchor
	reused uint64
	// shortSince is when a server that may lag first said that the stream is shorter than it was.
	shortSince time.Time
}

const (
	// deposedLeader is how long a leader that is cut off may go on answering, without its successor's messages.
	deposedLeader = 30 * time.Second
	shortPause    = 250 * time.Millisecond
)

func (m *Machine) usable(s *stream) bool {
	return m.loaded && s.current() && (s != m.posts || len(m.channels) > 0)
}

func (m *Machine) doubt(s *stream) {
	s.generation++
	s.stale = always
}

func (m *Machine) doubtAll() {
	for _, s := range []*stream{m.mailbox, m.posts, m.log} {
		// With nothing remembered there is nothing to hide a message. Channels start from their check.
		if s == m.posts || m.reach(s) > 0 {
			m.doubt(s)
		} else {
			s.generation++
		}
	}
}

func (m *Machine) cursors(s *stream) []*cursor {
	switch s {
	case m.mailbox:
		return []*cursor{m.mail}
	case m.posts:
		all := append(make([]*cursor, 0, 1+2*len(m.ordered)), m.mentions)
		for _, ch := range m.ordered {
			all = append(all, ch.live, ch.replay)
		}
		return all
	}
	return nil
}

func (m *Machine) tracks(s *stream) (tracks []*feed.Track) {
	for name, track := range m.position.Tracks {
		if name == s.name || s == m.posts && (track == m.mentions.track || strings.HasPrefix(name, "#")) {
			tracks = append(tracks, track)
		}
	}
	return tracks
}

// reach returns the highest sequence of a stream that anything here remembers.
func (m *Machine) reach(s *stream) (seq uint64) {
	for _, chain := range m.position.Anchors[s.name] {
		seq = max(seq, chain.Top().Seq)
	}
	for _, track := range m.tracks(s) {
		seq = max(seq, track.Done.Last())
		for shown := range track.Shown {
			seq = max(seq, shown)
		}
	}
	for _, c := range m.cursors(s) {
		if seq = max(seq, c.fetchedUpTo, c.newest); c.channel != nil {
			seq = max(seq, c.channel.After, c.channel.Heard)
		}
	}
	return seq
}

// chain returns the anchors of a stream that is not in doubt.
func (m *Machine) chain(s *stream) feed.Chain {
	if chains := m.position.Anchors[s.name]; len(chains) > 0 {
		return chains[0]
	}
	return nil
}

func (m *Machine) anchor(s *stream, a feed.Anchor) {
	if chains := m.position.Anchors[s.name]; len(chains) > 0 {
		chains[0] = chains[0].With(a)
	} else {
		m.position.SetAnchors(s.name, feed.Chain{a})
	}
}

// hear takes in where a message was stored, which can show that its stream went backwards with no reconnect.
func (m *Machine) hear(s *stream, a feed.Anchor) {
	top := m.chain(s).Top()
	switch {
	case a.Seq <= s.heard.Seq && (a.Time > s.heard.Time || !m.cfg.Clustered):
		s.reused = min(a.Seq, cmp.Or(s.reused, a.Seq))
		m.doubt(s)
	case a.Seq < top.Seq && a.Time > top.Time, a.Seq == top.Seq && a.Time != top.Time:
		m.doubt(s)
	case m.usable(s):
		m.anchor(s, a)
	}
	s.heard, m.changed = a, m.changed || !s.current()
}

// Check compares a stream with what is remembered of it. The driver calls Judge, and ends it with [Check.Done].
type Check struct {
	ticket
	Feed feed.Feed

	chains        []feed.Chain
	reach, reused uint64
	// trusted says that a short stream is believed.
	trusted bool
}

func (m *Machine) check(t ticket, s *stream, now time.Time) Job {
	job := Check{ticket: t, Feed: s.feed, reach: m.reach(s), reused: s.reused}
	job.trusted = !m.cfg.Clustered || s.reused != 0 || !s.shortSince.IsZero() && now.Sub(s.shortSince) > deposedLeader
	for _, chain := range m.position.Anchors[s.name] {
		job.chains = append(job.chains, slices.Clone(chain))
	}
	return job
}

// Verdict is the result of a Check.
type Verdict struct {
	feed.Extent
	// Backwards says that the stream is as it was only up to Keep.
	Backwards bool
	Keep      uint64
	unsure    bool
}

// Judge works out the verdict from a stream's extent. storedAt returns when a message was stored, or zero if it is not there.
func (job Check) Judge(extent feed.Extent, storedAt func(seq uint64) (time.Time, error)) (Verdict, error) {
	v, last := Verdict{Extent: extent, Keep: extent.Last}, feed.AnchorAt(extent.Last, extent.LastStored)
	short := extent.Last < job.reach
	if short && !job.trusted && !slices.ContainsFunc(job.chains, func(chain feed.Chain) bool {
		return chain.Top().Seq > last.Seq && chain.Top().Time < last.Time // a server that merely lags has nothing newer
	}) {
		return Verdict{unsure: true}, nil
	}
	if v.Backwards = short || job.reused != 0; v.Backwards && len(job.chains) == 0 {
		v.Keep = 0
	}
	for _, chain := range job.chains {
		changed, keep := short || job.reused != 0, uint64(0)
		for _, a := range slices.Backward(chain) {
			if a.Seq > extent.Last || job.reused != 0 && a.Seq >= job.reused {
				continue
			}
			// What has left the front of the stream can hide nothing.
			same := a == last || a.Seq < extent.First
			if !same {
				stored, err := storedAt(a.Seq)
				if err != nil {
					return Verdict{}, err
				}
				// Read mail is deleted from the middle too, so a gap is no sign of a change.
				same = a == feed.AnchorAt(a.Seq, stored) || stored.IsZero() && !changed
			}
			if same {
				keep = a.Seq
				break
			}
			changed = true
		}
		if changed {
			v.Backwards, v.Keep = true, min(v.Keep, keep)
		}
	}
	return v, nil
}

// Lower moves a card's memberships back to what the verdict on the posts keeps.
// That must be stored before Done, which forgets the anchors that showed the need.
func (v Verdict) Lower(card *directory.Card) {
	for name, m := range card.Channels {
		m.After, m.Heard = min(m.After, v.Keep), min(m.Heard, v.Keep)
		card.Channels[name] = m
	}
}

// Done ends a Check.
func (job Check) Done(m *Machine, v Verdict, now time.Time) {
	s := job.stream
	if v.unsure {
		m.end(job.ticket, false)
		s.shortSince = cmp.Or(s.shortSince, now)
		m.pause(&s.source, now.Add(shortPause))
		return
	}
	if s.shortSince = (time.Time{}); !m.accept(job.ticket) {
		return
	}
	if v.Backwards {
		m.cut(s, v.Keep)
	}
	if s == m.log {
		return
	}
	// The chains now agree, so one will do.
	anchors := slices.Concat(m.position.Anchors[s.name]...)
	slices.SortFunc(anchors, func(a, b feed.Anchor) int { return cmp.Compare(a.Seq, b.Seq) })
	m.position.SetAnchors(s.name)
	for _, a := range anchors {
		if !v.Backwards || a.Seq <= v.Keep {
			m.anchor(s, a)
		}
	}
	if v.Last > 0 {
		m.anchor(s, feed.AnchorAt(v.Last, v.LastStored))
	}
	if s == m.mailbox {
		c := m.mail
		if c.newest = max(c.newest, v.Last); len(c.gaps) > 0 {
			c.fetchedUpTo, c.gaps, c.stale = min(c.fetchedUpTo, c.gaps[0].After), nil, always
		}
		c.track.Done.Add(0, v.First-1)
	} else {
		m.startChannels(v.Extent)
	}
}

// cut forgets all that is known of a stream above keep.
func (m *Machine) cut(s *stream, keep uint64) {
	s.heard, s.reused = feed.Anchor{}, 0
	m.edits++
	for _, track := range m.tracks(s) {
		track.Done.Cut(keep)
		maps.DeleteFunc(track.Shown, func(seq uint64, _ feed.Mark) bool { return seq > keep })
	}
	if s == m.log {
		return
	}
	for _, chain := range m.position.Anchors[s.name] {
		m.position.MayRepeat(s.name, chain.Top())
	}
	for _, e := range m.mentions.entries {
		if s == m.posts && e.pointer > keep {
			e.pointer = 0
		}
	}
	m.remove(func(e *entry) bool { return e.cursor.stream == s && e.Seq > keep })
	for _, c := range m.cursors(s) {
		c.fetchedUpTo, c.newest, c.emptyUpTo, c.stale = min(c.fetchedUpTo, keep), min(c.newest, keep), 0, always
		if ch := c.channel; ch != nil {
			ch.After, ch.Heard = min(ch.After, keep), min(ch.Heard, keep)
		}
	}
	m.quiet, m.recent = nil, recent{}
	m.Note("the broker's store of " + s.name + " went back to an earlier state: recent messages may be lost, and some that you have read may come again.")
	m.arrived(true)
}
