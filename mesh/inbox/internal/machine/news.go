package machine

import (
	"slices"

	"github.com/meshmail/meshmail/mesh/feed"
)

// Hear takes in news from the broker.
func (m *Machine) Hear(n feed.News) {
	switch at := feed.AnchorAt(n.At, n.Stored); n.What {
	case feed.NewMail:
		m.hearMail(n.Record, at)
	case feed.NewPost:
		m.hearPost(n.Channel, n.From, at)
	case feed.NewMention:
		m.hear(m.posts, at)
		if c := m.mentions; at.Seq > c.fetchedUpTo {
			c.newest = max(c.newest, at.Seq)
			c.expect()
		}
		m.arrived(true)
	case feed.QueueChanged:
		if i := slices.IndexFunc(m.queues, func(q *queue) bool { return q.role == n.Role }); i >= 0 {
			m.outdate(&m.queues[i].source)
			m.changed = true
		}
	case feed.PollDue:
		m.poll()
	case feed.NewsMissed: // the broker may also have restarted, with less than it had
		m.poll()
		m.doubtAll()
		m.stored.stale = always
		for _, ch := range m.ordered {
			ch.live.emptyUpTo = 0
		}
		m.arrived(true)
	}
}

// expect counts news of a message past the cursor.
func (c *cursor) expect() { c.waiting, c.heard = c.waiting+1, c.heard+1 }

func (m *Machine) hearMail(r feed.Record, at feed.Anchor) {
	c := m.mail
	m.hear(m.mailbox, at)
	if c.newest = max(c.newest, r.Seq); r.Seq > c.fetchedUpTo {
		c.expect()
	}
	if r.Seq == c.fetchedUpTo+1 && m.usable(m.mailbox) && !c.holds(m.limits.live) {
		m.pass(c, r)
	} else if r.Quiet {
		m.quiet.Add(0, c.fetchedUpTo)
		m.quiet.Add(r.Seq-1, r.Seq)
	}
	m.arrived(!r.Quiet)
}

func (m *Machine) hearPost(channel, from string, at feed.Anchor) {
	m.hear(m.posts, at)
	ch := m.channels[channel]
	if ch == nil || at.Seq <= ch.live.fetchedUpTo {
		return
	}
	c := ch.live
	if !c.more() && c.current() {
		c.emptyUpTo = at.Seq - 1
	}
	if c.newest = max(c.newest, at.Seq); from != m.cfg.Agent {
		c.expect()
		m.arrived(ch.wakes(m.Attention()))
	}
}

// poll has every feed looked at again, in case news was lost.
func (m *Machine) poll() {
	for _, c := range append(m.channelCursors(false, false), m.mail, m.mentions) {
		m.outdate(&c.source)
	}
	for _, q := range m.queues {
		m.outdate(&q.source)
	}
	m.changed = true
}
