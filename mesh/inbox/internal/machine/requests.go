package machine

import (
	"maps"
	"slices"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/mesh/task"
)

// queue is the last look at one role's requests.
type queue struct {
	source
	task.Queue
	role  string
	store message.Store
	// track holds only marks: how far into a long request the agent has read.
	track *feed.Track
}

// forget drops the offers, so that none is made again before a new look.
func (q *queue) forget() { q.Offers, q.stale = nil, always }

func roleTrackName(role string) string { return "@" + role }

func (m *Machine) roleTrack(role string) *feed.Track { return m.position.Track(roleTrackName(role)) }

// SetRoles replaces the queues that reads take from. News of them must already be flowing. Claimed requests stay.
func (m *Machine) SetRoles(roles []string) {
	var queues []*queue
	for _, role := range roles {
		q := &queue{source: source{what: "the requests of role " + role, stale: always}, role: role, store: feed.Requests(role).Store, track: m.roleTrack(role)}
		if i := slices.IndexFunc(m.queues, func(q *queue) bool { return q.role == role }); i >= 0 {
			q = m.queues[i]
		}
		queues = append(queues, q)
	}
	m.queues, m.changed = queues, true
}

// Survey looks at the head of a role's queue. It ends with [Survey.Done].
type Survey struct {
	ticket
	Role string
	// Held lists the requests to pass over, since this process has them.
	Held  []string
	queue *queue
}

// survey looks again at each queue that may have changed, unless the agent can take no more.
func (t *try) survey() {
	for _, q := range t.queues {
		if q.behind(t.call.began) && len(t.requests.entries) < t.cfg.Claims {
			t.need(&q.source, nil, func(pass ticket) Job { return Survey{pass, q.role, t.Claims.Holding(), q} })
		}
	}
}

// Done ends a Survey. newer lists the requests that a later release wrote.
func (job Survey) Done(m *Machine, view task.Queue, newer []string) {
	m.accept(job.ticket)
	q := job.queue
	if len(view.Offers) > 0 && (len(q.Offers) == 0 || view.Waiting > q.Waiting) && !view.Offers[0].Redelivered {
		m.activity.Arrivals++
	}
	q.Queue = view
	m.wakeAt(view.Recheck)
	for _, id := range newer {
		m.needsUpgrade(id)
	}
	// A mark goes with its request, and with a request whose sequence has been given to another.
	maps.DeleteFunc(q.track.Shown, func(seq uint64, _ feed.Mark) bool { return seq < view.First })
	name := roleTrackName(q.role)
	m.position.SetAnchors(name, slices.DeleteFunc(m.position.Anchors[name], func(chain feed.Chain) bool {
		a := chain.Top()
		if slices.ContainsFunc(view.Offers, func(o task.Offer) bool { return o.Seq == a.Seq && o.Stored.UnixNano() != a.Time }) {
			delete(q.track.Shown, a.Seq)
		}
		_, marked := q.track.Shown[a.Seq]
		return !marked
	})...)
}

// offers returns the oldest requests, as many as the agent may still claim.
func (m *Machine) offers() []task.Offer {
	var offers []task.Offer
	var heads [][]task.Offer
	free := m.cfg.Claims - len(m.requests.entries)
	for _, q := range m.queues {
		heads, free = append(heads, q.Offers), free-q.Mine
	}
	// Time only chooses between queues. Each keeps its own order, whatever the broker's clock did.
	for len(offers) < free {
		if heads = slices.DeleteFunc(heads, func(rest []task.Offer) bool { return len(rest) == 0 }); len(heads) == 0 {
			break
		}
		slices.SortStableFunc(heads, func(a, b []task.Offer) int { return a[0].Time.Compare(b[0].Time) })
		if o := heads[0][0]; m.entries[o.ID] == nil {
			offers = append(offers, o)
		}
		heads[0] = heads[0][1:]
	}
	return offers
}

// Take claims requests of one role. The driver calls [Take.Took] for each that it gets, and ends with [Take.Done].
type Take struct {
	ticket
	Offers []task.Offer
	queue  *queue
}

// take claims the offers that an answer has room for, and reports whether there are any. Another holder may get them first.
func (t *try) take(offers []task.Offer, shown []message.Item) bool {
	offers = slices.DeleteFunc(offers, func(o task.Offer) bool {
		return !slices.ContainsFunc(shown, func(it message.Item) bool { return it.MessageID() == o.ID })
	})
	if len(offers) == 0 {
		return false
	}
	q := t.queues[slices.IndexFunc(t.queues, func(q *queue) bool { return q.role == offers[0].Role })]
	t.need(&t.taking, nil, func(pass ticket) Job {
		return Take{pass, slices.DeleteFunc(offers, func(o task.Offer) bool { return o.Role != q.role }), q}
	})
	return true
}

// Took puts a claimed request in the buffer.
func (job Take) Took(m *Machine, o task.Offer) { m.admit(m.requests, job.queue.track, o.Record) }

// Done ends a Take.
func (job Take) Done(m *Machine) {
	m.accept(job.ticket)
	job.queue.forget()
}

// Claims is the requests that a machine holds.
type Claims struct{ m *Machine }

// Holding returns the ids of the claimed requests.
func (v Claims) Holding() (ids []string) {
	m := v.m
	for _, e := range m.requests.entries {
		ids = append(ids, e.ID)
	}
	return ids
}

// Seen reports whether a claimed request has been confirmed.
func (v Claims) Seen(id string) bool {
	m := v.m
	return m.entries[id] != nil && m.entries[id].seen
}

// Abandoned returns the requests that were claimed for a read that has ended without
// them. They are for the driver to hand back and then Forget.
func (v Claims) Abandoned() (ids []string) {
	m := v.m
	for _, e := range m.requests.entries {
		if m.activity.Readers == 0 && !e.shown && !e.leaving {
			e.leaving, ids = true, append(ids, e.ID)
		}
	}
	return ids
}

// Forget drops a request that is no longer the agent's, which makes room for the next.
func (v Claims) Forget(id string) {
	m := v.m
	m.removeFrom(m.requests, func(e *entry) bool { return e.ID == id })
	for _, q := range m.queues {
		q.stale = always
	}
	m.changed = true
}
