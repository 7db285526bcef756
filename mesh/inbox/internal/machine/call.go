package machine

import (
	"fmt"
	"time"

	"github.com/meshmail/meshmail/mesh/message"
)

// How long a call waits for channels and requests. It is short if there is mail to show, or if they failed last time.
const (
	shortPatience = time.Second
	fullPatience  = 6 * time.Second
)

// maxChannelJobs bounds the pages in memory, however many channels there are.
const maxChannelJobs = 8

// Call is one caller's way through the steps of a method.
type Call struct {
	// Last makes a Read answer even if it has nothing to show.
	Last bool

	// began is a tick. The call waits only for what was out of date by then, so steady news cannot starve it.
	began uint64
	start time.Time
	edits int
	// sought is how far the mailbox has been searched for replies.
	sought uint64
}

// Renew starts a call afresh, as a read does after each wait.
func (m *Machine) Renew(c *Call, now time.Time) { c.began, c.start, c.edits = m.tick, now, m.edits }

// Step is what became of one try at a call.
type Step struct {
	// Jobs must be started even if the call is done.
	Jobs []Job
	Done bool
	Err  error
	// Until, unless zero, is when to try again even if no job has ended.
	Until time.Time
	// Answer is a read's. It has no text if there was nothing to show, unless the call is Last.
	Answer Answer
}

// Answer is what a read shows.
type Answer struct {
	message.Answer
	// Told is the one-time warnings among its notes. If it reaches nobody, they must be left again with [Machine.Note].
	Told []string
}

// try is one step being worked out.
type try struct {
	*Machine
	Step
	call *Call
	now  time.Time
	// blocked and pending say that an essential source, or any other, has yet to answer.
	blocked, pending bool
	// retrying says that a source that failed earlier is being tried again.
	retrying bool
	failures []string
}

// need waits for a source, and starts its job if none is running. stream is nil for a job that no stream's change can spoil.
func (t *try) need(s *source, stream *stream, job func(ticket) Job) {
	const mostFailures = 3
	switch {
	case s.err != nil && s.essential() && s.failedAt > t.call.began:
		t.Err = s.err
		return
	case !s.stuck(t.now):
		t.blocked, t.pending = t.blocked || s.essential(), t.pending || !s.essential()
	case s.err != nil && len(t.failures) < mostFailures:
		t.failures = append(t.failures, fmt.Sprintf("%s cannot be read just now, and will be tried again: %v", s.what, s.err))
	}
	t.retrying = t.retrying || s.err != nil && !t.now.Before(s.retryAt)
	pass := ticket{source: s, stream: stream, channel: stream == t.posts && s != &t.posts.source && s != &t.mentions.source}
	if s.busy || t.now.Before(s.retryAt) || pass.channel && t.channelJobs >= maxChannelJobs {
		return
	}
	if stream != nil {
		pass.generation = stream.generation
	}
	if pass.channel {
		t.channelJobs++
	}
	s.busy, s.serving, s.stale = true, s.stale, 0
	t.Jobs = append(t.Jobs, job(pass))
}

// ready ends the call if it has failed, has all that it needs, or has waited long enough for the rest.
func (t *try) ready(hasMail bool) bool {
	patience := fullPatience
	if hasMail || !t.pending {
		patience = shortPatience
	}
	t.Until = t.call.start.Add(patience)
	if t.blocked {
		t.Until = time.Time{}
	}
	t.Done = t.Err != nil || !t.blocked && (!t.pending && (hasMail || !t.retrying) || !t.now.Before(t.Until))
	return t.Done && t.Err == nil
}

// Verify is done once the position is loaded and known to fit the streams.
func (m *Machine) Verify(c *Call, now time.Time) Step {
	t := try{Machine: m, call: c, now: now}
	t.verify()
	t.ready(true)
	return t.Step
}

// Refresh is done once the counts are true, and the oldest mail and mentions are in the buffer.
func (m *Machine) Refresh(c *Call, now time.Time) Step {
	t := try{Machine: m, call: c, now: now}
	t.refresh()
	t.ready(len(m.mail.entries) > 0)
	return t.Step
}

// verify reports whether the position is loaded.
func (t *try) verify() bool {
	if !t.stored.current() || !t.proven {
		t.need(&t.stored, nil, t.positionJob)
		return false
	}
	for _, s := range []*stream{t.mailbox, t.posts, t.log} {
		if !s.current() && (s != t.posts || len(t.channels) > 0) {
			t.need(&s.source, s, func(pass ticket) Job { return t.check(pass, s, t.now) })
		}
	}
	return true
}

func (t *try) refresh() bool {
	if !t.verify() {
		return false
	}
	for _, s := range []*stream{t.mailbox, t.posts} {
		if !t.usable(s) {
			continue
		}
		for _, c := range t.cursors(s) {
			if c.behind(t.call.began) || c.more() && (c.settling || t.fetchesEarly(c)) {
				t.fetch(c, 0, 0)
			}
		}
	}
	t.survey()
	return true
}
