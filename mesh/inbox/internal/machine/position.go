package machine

import (
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh/feed"
)

// Load reads the stored position. It ends with [Load.Done].
type Load struct{ ticket }

// Save replaces the stored position, if that still has the revision. It ends with [Save.Done].
type Save struct {
	ticket
	Position feed.Position
	Revision uint64
	edits    int
}

func (m *Machine) positionJob(t ticket) Job {
	if m.stored.serving != 0 {
		return Load{t}
	}
	position := m.position.Clone()
	for notes := range m.told {
		for _, note := range *notes {
			position.Note(note)
		}
	}
	return Save{t, position, m.revision, m.edits}
}

// Store is done once every change from before the call is on the broker. Calls that overlap share a write.
func (m *Machine) Store(c *Call, now time.Time) Step {
	t := try{Machine: m, call: c, now: now}
	if m.saved < c.edits {
		t.need(&m.stored, nil, m.positionJob)
	}
	t.ready(true)
	return t.Step
}

// Done merges in the stored position, which another process under this name may have moved.
func (job Load) Done(m *Machine, stored feed.Position, revision uint64) {
	m.accept(job.ticket)
	if m.loaded && revision == m.revision {
		return
	}
	if m.loaded {
		m.edits++ // a broker that crashed may have lost the last write
	}
	m.revision, m.loaded, m.changed = revision, true, true
	m.position.Merge(stored)
	m.dropOldTracks()
	m.remove((*entry).cleared)
	m.doubtAll()
}

// Done ends a Save.
func (job Save) Done(m *Machine, revision uint64) {
	m.accept(job.ticket)
	m.revision, m.saved, m.proven = revision, job.edits, true
}

// Note leaves warnings for the next read, in this process or a later one.
func (m *Machine) Note(texts ...string) {
	for _, text := range texts {
		m.position.Note(text)
		m.edits++
	}
}

// ReadMail returns the confirmed mail, which may be deleted. It is not sure while the mailbox is in doubt.
func (m *Machine) ReadMail() (read feed.Spans, sure bool) {
	return slices.Clone(m.mail.track.Done), m.usable(m.mailbox)
}

// Settled returns the places in the agent's log whose deadlines need no more watching.
func (m *Machine) Settled() feed.Spans { return slices.Clone(m.position.Track(m.log.name).Done) }

// Settle adds to the places that Settled returns.
func (m *Machine) Settle(after, upTo uint64) {
	if done := &m.position.Track(m.log.name).Done; done.Skip(after) < upTo {
		done.Add(after, upTo)
		m.edits++
	}
}
