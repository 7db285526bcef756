package machine

import (
	"slices"
	"time"
)

// Counts is a number of messages by rank. Mail includes requests.
type Counts struct {
	Mail     int `json:"mail"`
	Mentions int `json:"mentions"`
	Posts    int `json:"posts"`
	Replay   int `json:"replay"`
}

// Total adds up the counts.
func (c Counts) Total() int { return c.Mail + c.Mentions + c.Posts + c.Replay }

// Activity counts events since the inbox was made, for deciding when to wake.
type Activity struct {
	// Arrivals counts news that may wake the agent; ArrivalsAtRead is its value at the last read.
	Arrivals, ArrivalsAtRead  int
	Reads, Confirms, Releases int
	// Readers is how many reads are under way. They will take what comes.
	Readers int
}

// Summary is the state of an inbox in figures.
type Summary struct {
	// Unread is all that is not confirmed. Waking is the part that is not leased and may wake the agent.
	Unread, Waking Counts
	Leased         int
	// Channels counts each channel's unread posts.
	Channels map[string]int
	// Oldest is when the oldest unread mail or mention was stored, or zero.
	Oldest time.Time
	// Holding lists the requests that the agent has claimed.
	Holding     []string
	Junk, Newer int
	// Notes are the warnings that the next read will carry.
	Notes []string
	Activity
}

// Summary returns what is known now.
func (m *Machine) Summary(now time.Time) Summary {
	s := Summary{
		Channels: map[string]int{}, Holding: m.Claims.Holding(), Junk: m.position.Junk, Newer: len(m.newer),
		Activity: m.activity, Notes: slices.Clone(m.position.Notes),
	}
	age := func(t time.Time) {
		if s.Oldest.IsZero() || t.Before(s.Oldest) {
			s.Oldest = t
		}
	}
	tally := func(c *cursor, unread, waking *int) {
		for _, e := range c.entries {
			if e.seen {
				continue
			}
			*unread++
			if e.reader != 0 {
				s.Leased++
			}
			if waking != nil && e.free(now) && (!e.Quiet || e.Channel != "") {
				*waking++
			}
			if e.Channel != "" {
				s.Channels[e.Channel]++
			}
			if c.channel == nil {
				age(e.Time)
			}
		}
	}
	s.Unread.Mail, s.Waking.Mail = m.backlog()
	tally(m.mail, &s.Unread.Mail, &s.Waking.Mail)
	tally(m.requests, &s.Unread.Mail, &s.Waking.Mail)
	for _, o := range m.offers() {
		s.Unread.Mail, s.Waking.Mail = s.Unread.Mail+1, s.Waking.Mail+1
		age(o.Time)
	}
	if len(m.ordered) > 0 {
		s.Unread.Mentions, s.Waking.Mentions = m.mentions.unfetched(), m.mentions.unfetched()
	}
	tally(m.mentions, &s.Unread.Mentions, &s.Waking.Mentions)
	for _, ch := range m.ordered {
		var waking *int
		if ch.wakes(m.Attention()) {
			waking = &s.Waking.Posts
			*waking += ch.live.unfetched()
		}
		tally(ch.live, &s.Unread.Posts, waking)
		tally(ch.replay, &s.Unread.Replay, nil)
		s.Unread.Posts, s.Unread.Replay = s.Unread.Posts+ch.live.unfetched(), s.Unread.Replay+ch.replay.unfetched()
		s.Channels[ch.name] += ch.live.unfetched() + ch.replay.unfetched()
	}
	return s
}

// backlog counts the mail that is past the buffer, and how much of it may wake the agent.
func (m *Machine) backlog() (all, loud int) {
	c := m.mail
	for _, gap := range c.track.Done.Gaps(c.fetchedUpTo, c.newest) {
		all += int(gap.UpTo - gap.After)
		loud += m.quiet.Gaps(gap.After, gap.UpTo).Len()
	}
	// Sequences overstate where the stream has skipped some, and the broker's count where it keeps read mail.
	skipped := max(0, all-c.waiting)
	for i := len(c.entries) - 1; i >= 0 && c.entries[i].Seq > c.fetchedUpTo; i-- {
		skipped++
	}
	return max(0, all-skipped), max(0, loud-skipped)
}
