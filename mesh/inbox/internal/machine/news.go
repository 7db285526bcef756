package machine

import "github.com/meshmail/meshmail/mesh/feed"

// News tells a machine what the broker has announced.
type News struct{ m *Machine }

// expect counts news of a message past the cursor.
func (c *cursor) expect() { c.waiting, c.heard = c.waiting+1, c.heard+1 }

// Mail is news of a message in the agent's mailbox.
func (v News) Mail(r feed.Record) {
	m := v.m
	c := m.mail
	m.hear(m.mailbox, feed.AnchorAt(r.At, r.Stored))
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

// Post is news of a post.
func (v News) Post(channel, from string, at feed.Anchor) {
	m := v.m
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

// Mention is news of a pointer to a post that mentions the agent.
func (v News) Mention(at feed.Anchor) {
	m := v.m
	m.hear(m.posts, at)
	if c := m.mentions; at.Seq > c.fetchedUpTo {
		c.newest = max(c.newest, at.Seq)
		c.expect()
	}
	m.arrived(true)
}

// Queue is news that a role's requests have changed.
func (v News) Queue(role string) {
	m := v.m
	for _, q := range m.queues {
		if q.role == role {
			m.outdate(&q.source)
			m.changed = true
		}
	}
}

// Poll has every feed looked at again, in case news was lost.
func (v News) Poll() {
	m := v.m
	for _, c := range append(m.channelCursors(false, false), m.mail, m.mentions) {
		m.outdate(&c.source)
	}
	for _, q := range m.queues {
		m.outdate(&q.source)
	}
	m.changed = true
}

// Missed says that news was lost, and that the broker may have restarted, with less than it had.
func (v News) Missed() {
	m := v.m
	m.News.Poll()
	m.doubtAll()
	m.stored.stale = always
	for _, ch := range m.ordered {
		ch.live.emptyUpTo = 0
	}
	m.arrived(true)
}
