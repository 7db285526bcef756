package machine

import (
	"errors"
	"time"

	"github.com/meshmail/meshmail/mesh/message"
)

// Job is I/O for the driver to do: a Load, Save, Check, Fetch, Count, Seek, Survey or Take.
// Each must be ended once, by the method that its type names or by [Machine.Failed] or [Machine.Cancelled].
type Job interface {
	// Essential reports whether calls wait for the job however long it takes.
	Essential() bool
	ticketOf() ticket
}

// ticket ties a job to what it reads.
type ticket struct {
	source *source
	// stream, if set, must still be in this generation for the result to count.
	stream     *stream
	generation int
	channel    bool
}

func (t ticket) Essential() bool { return t.source.essential() }

func (t ticket) ticketOf() ticket { return t }

// source is something on the broker that the machine reads, with one job at a time.
type source struct {
	// what names the source in a warning. It is empty for those that mail cannot be read without:
	// their failure fails the call, while any other's is passed over.
	what string
	// stale is the tick at which what is known went out of date, or 0. serving is that tick for the running job.
	stale, serving uint64
	busy           bool

	err      error
	failedAt uint64
	retryAt  time.Time
}

// always is a tick before every call's, so that calls under way wait for the source too.
const always = 1

// retryPause is how long a source that failed is left alone.
const retryPause = 2 * time.Second

func (s *source) essential() bool { return s.what == "" }

// behind reports whether the source was out of date at a tick, and has yet to catch up.
func (s *source) behind(tick uint64) bool {
	return s.stale != 0 && s.stale <= tick || s.serving != 0 && s.serving <= tick
}

func (s *source) current() bool { return s.stale == 0 && s.serving == 0 }

// stuck reports whether calls go on without the source.
func (s *source) stuck(now time.Time) bool {
	return now.Before(s.retryAt) || s.err != nil && !s.essential()
}

func (m *Machine) outdate(s *source) {
	if s.stale == 0 {
		m.tick++
		s.stale = m.tick
	}
}

func (m *Machine) pause(s *source, until time.Time) {
	s.retryAt = until
	m.wakeAt(until)
}

// end closes a job. Unless it served its purpose, its source is as stale as before.
func (m *Machine) end(t ticket, served bool) {
	s := t.source
	if !served && s.serving != 0 {
		s.stale = s.serving
	}
	s.busy, s.serving, s.err = false, 0, nil
	if t.channel {
		m.channelJobs--
	}
	m.changed = m.changed || s != &m.stored
}

// accept closes a job that succeeded, and reports whether its result still counts.
func (m *Machine) accept(t ticket) bool {
	counts := t.stream == nil || t.stream.generation == t.generation
	m.end(t, counts)
	return counts
}

// Cancelled ends a job that the driver gave up. It is handed out again to whoever needs it.
func (m *Machine) Cancelled(job Job) { m.end(job.ticketOf(), false) }

// Failed ends a job that could not be done.
func (m *Machine) Failed(job Job, err error, now time.Time) {
	t := job.ticketOf()
	m.end(t, false)
	failing := t.source
	switch job := job.(type) {
	case Save:
		if errors.Is(err, message.Conflict) {
			m.stored.stale = always
			return
		}
		if message.CodeOf(err) == message.Full && !m.proven {
			m.proven = true // stored mail can be read on a full disk
			return
		}
	case Take:
		job.queue.forget()
		failing = &job.queue.source
	}
	m.tick++
	if failing.err, failing.failedAt = err, m.tick; !failing.essential() {
		m.pause(failing, now.Add(retryPause))
	}
	if t.channel {
		// If all channels are away, one check finds that out sooner than a fetch from each.
		m.doubt(m.posts)
	}
}
