// Package machine is an agent's inbox as a pure state machine: it ranks, leases
// and confirms messages, and decides what to fetch. It does no I/O, reads no clock
// and takes no lock, so a test can drive it through any order of events.
//
// A driver gives it three kinds of input:
//
//   - calls, such as [Machine.Read] and [Machine.Confirm];
//   - news from the broker, through [Machine.Hear];
//   - the result of each [Job] that a call handed out.
//
// A call that needs I/O is repeated until it is done:
//
//	call := new(Call)
//	m.Renew(call, now)
//	for {
//		step := m.Read(call, reader, query, now)
//		start(step.Jobs) // each ends by giving the machine its result
//		if step.Done {
//			return step.Answer, step.Err
//		}
//		waitForAnyJobOr(step.Until)
//	}
//
// Jobs may end late and in any order. The machine drops a result that events have overtaken.
// rank.go decides the order in which messages are shown.
package machine

import (
	"time"

	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/mesh/task"
)

// Config is what a machine is told once.
type Config struct {
	Agent string
	// Roles are the queues that reads take requests from, and Claims is how many they hold at once.
	Roles  []string
	Claims int
	// Clustered says that an answer may come from a server that lags.
	Clustered bool
	// Render fits as much of a selection as it can into an answer.
	Render func(message.Selection) message.Answer
}

// Machine is one process's inbox. It is not safe for concurrent use.
type Machine struct {
	Claims Claims

	cfg    Config
	limits limits
	// tick orders the moments at which sources go stale or fail, and calls begin.
	tick uint64

	position feed.Position
	stored   source
	revision uint64
	// edits counts the changes to the position that must be stored, and saved those that are.
	edits, saved int
	// loaded says that the stored position has been read, and proven that it was the newest.
	loaded, proven bool

	mailbox, posts, log *stream
	mail, mentions      *cursor
	seeking             source
	// quiet is the mail past the buffer that wakes nobody.
	quiet feed.Spans

	card     directory.Card
	channels map[string]*channel
	ordered  []*channel // by name
	// followed says that the card was given once, so any further channel is a new membership.
	followed bool
	// channelJobs counts the running jobs that read a channel.
	channelJobs int

	queues   []*queue
	requests *cursor
	taking   source

	entries map[string]*entry
	newer   map[string]bool
	recent  recent
	// told holds the one-time warnings of answers of which nothing is confirmed yet. They come again if their messages do.
	told map[*[]string]bool

	activity Activity
	changed  bool
	alarm    time.Time
}

// New returns a machine that knows nothing yet. News must be flowing before its first call.
func New(cfg Config) *Machine {
	m := &Machine{
		cfg: cfg, limits: defaultLimits, tick: always, stored: source{stale: always}, proven: !cfg.Clustered, taking: source{what: "requests"},
		channels: map[string]*channel{}, entries: map[string]*entry{}, newer: map[string]bool{}, requests: &cursor{}, told: map[*[]string]bool{},
	}
	m.Claims = Claims{m}
	m.mailbox = &stream{name: feed.MailTrack, feed: feed.Mailbox(cfg.Agent)}
	m.posts = &stream{source: source{what: "channels"}, name: "posts", feed: feed.Posts("*", "*")}
	m.log = &stream{source: source{what: "deadlines"}, name: task.DeadlineTrack, feed: feed.Copies(cfg.Agent)}
	m.mail = &cursor{source: source{stale: always}, keepsGaps: true, stream: m.mailbox, feed: m.mailbox.feed, track: m.position.Track(feed.MailTrack)}
	m.mentions = &cursor{source: source{what: "mentions", stale: always}, stream: m.posts, feed: feed.Mentions(cfg.Agent), track: m.position.Track("mentions")}
	m.SetRoles(cfg.Roles)
	return m
}

// TakeChanged reports whether there may be something new to show since it was last called.
func (m *Machine) TakeChanged() (changed bool) {
	changed, m.changed = m.changed, false
	return changed
}

// Alarm returns when Tick is next wanted, or zero.
func (m *Machine) Alarm() time.Time { return m.alarm }

// Tick does what has fallen due.
func (m *Machine) Tick(now time.Time) {
	m.alarm, m.changed = time.Time{}, true
	due := func(at *time.Time) bool {
		switch {
		case at.IsZero():
			return false
		case at.After(now):
			m.wakeAt(*at)
			return false
		}
		*at = time.Time{}
		return true
	}
	for _, s := range []*stream{m.mailbox, m.posts, m.log} {
		due(&s.retryAt)
		for _, c := range m.cursors(s) {
			due(&c.retryAt)
		}
	}
	for _, q := range m.queues {
		if due(&q.retryAt); due(&q.Recheck) {
			m.outdate(&q.source)
		}
	}
	for _, e := range m.entries {
		if due(&e.hidden) {
			m.arrived(true)
		}
	}
}

func (m *Machine) wakeAt(at time.Time) {
	if !at.IsZero() && (m.alarm.IsZero() || at.Before(m.alarm)) {
		m.alarm = at
	}
}

func (m *Machine) arrived(wakes bool) {
	if m.changed = true; wakes {
		m.activity.Arrivals++
	}
}
