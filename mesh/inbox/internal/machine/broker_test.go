package machine

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/mesh/task"
)

// sent is a message on the model's broker, with what truly became of it.
type sent struct {
	feed.Record
	feed feed.Feed
	// post is set for a mention's pointer.
	post *sent
	// owed says that the agent must get it.
	owed bool
	// shown is how many bytes from its start a reader has had. acked says that its last were then confirmed.
	shown int
	acked bool
	// unsaved says that this process has its confirmation, and safe that the broker has.
	unsaved, safe bool

	reader Reader
	hidden time.Time
	midway bool
	// damaged hides mail until the broker has mended it.
	damaged bool
	// claimed is for a request.
	claimed bool
}

type modelStream struct {
	kept        []*sent
	first, last uint64
	lastStored  time.Time
}

func (s *modelStream) at(seq uint64) *sent {
	if i := slices.IndexFunc(s.kept, func(m *sent) bool { return m.At == seq }); i >= 0 {
		return s.kept[i]
	}
	return nil
}

// broker is JetStream as far as the machine can tell.
type broker struct {
	mail, posts, role modelStream
	clock             time.Time
	card              directory.Card
	position          feed.Position
	revision          uint64
	// byTime finds any message that was ever sent: each has a time of its own.
	byTime map[int64]*sent
}

func (b *broker) streamOf(f feed.Feed) *modelStream {
	switch f.Store {
	case feed.Mailbox(me).Store:
		return &b.mail
	case feed.Posts("*", "*").Store:
		return &b.posts
	case feed.Requests(goodRole).Store:
		return &b.role
	}
	return &modelStream{}
}

func (b *broker) store(f feed.Feed, r feed.Record) *sent {
	for b.byTime[b.clock.UnixNano()] != nil {
		b.clock = b.clock.Add(time.Microsecond)
	}
	s := b.streamOf(f)
	s.last, s.lastStored = s.last+1, b.clock
	r.ID, r.Seq, r.At, r.Time, r.Stored = f.Store.ID(s.last), s.last, s.last, b.clock, b.clock
	m := &sent{Record: r, feed: f}
	s.kept, b.byTime[b.clock.UnixNano()] = append(s.kept, m), m
	return m
}

func (b *broker) extent(f feed.Feed) feed.Extent {
	s := b.streamOf(f)
	return feed.Extent{First: s.first + 1, Last: s.last, LastStored: s.lastStored}
}

func (b *broker) page(f feed.Feed, after uint64, n, maxBytes int) feed.Page {
	page := feed.Page{Last: after}
	for _, m := range b.streamOf(f).kept {
		switch {
		case m.At <= after || m.feed != f || m.damaged:
		case len(page.Records) < n && maxBytes > 0:
			r := m.Record
			if m.post != nil {
				if r = m.post.Record; b.posts.at(r.Seq) != m.post {
					r = feed.Record{}
				}
				r.At, r.Stored = m.At, m.Stored
			}
			page.Records, page.Last, maxBytes = append(page.Records, r), m.At, maxBytes-len(r.Text)
		default:
			page.Pending++
		}
	}
	return page
}

func (b *broker) changeCard(change func(*directory.Card)) {
	b.card.Channels = maps.Clone(b.card.Channels)
	change(&b.card)
}

var errAway = message.Unreachable.Errorf("the broker is away")

// perform does a job as the driver does, and returns what gives the machine its result.
func (w *world) perform(job Job) func() {
	b, m := &w.broker, w.m
	fail := func(err error) func() { return func() { m.Failed(job, err, w.now) } }
	switch job := job.(type) {
	case Load:
		position, revision := b.position.Clone(), b.revision
		return func() { job.Done(m, position, revision) }
	case Save:
		if job.Revision != b.revision {
			return fail(message.Conflict)
		}
		w.revisions++
		b.position, b.revision = job.Position, w.revisions
		return func(revision uint64) func() { return func() { job.Done(m, revision) } }(b.revision)
	case Check:
		verdict, _ := job.Judge(b.extent(job.Feed), func(seq uint64) (stored time.Time, _ error) {
			if found := b.streamOf(job.Feed).at(seq); found != nil {
				stored = found.Stored
			}
			return stored, nil
		})
		w.log("check of %s (reach %d, chains %v): %+v", job.stream.name, job.reach, job.chains, verdict)
		if verdict.Backwards && job.stream == m.posts {
			b.changeCard(verdict.Lower)
		}
		return func() { job.Done(m, verdict, w.now) }
	case Fetch:
		page, first := b.page(job.Feed, job.After, job.N, job.MaxBytes), uint64(0)
		if page.Pending == 0 {
			page.Last = max(page.Last, job.End)
		}
		if job.Skips(page) {
			first = b.extent(job.Feed).First
		}
		return func() { job.Done(m, page, first, w.now) }
	case Seek:
		page := b.page(job.Feed, job.After, job.N, job.MaxBytes)
		return func() { job.Done(m, page, w.now) }
	case Count:
		n := 0
		for _, post := range b.posts.kept {
			if post.post == nil && post.Channel == job.Channel && post.From != me && job.Spans.Has(post.Seq) {
				n++
			}
		}
		return func() { job.Done(m, n) }
	case Survey:
		if job.Role != goodRole {
			return fail(errors.New("its stream is damaged"))
		}
		var view task.Queue
		for _, request := range b.role.kept {
			if !slices.Contains(job.Held, request.ID) && len(view.Offers) < 4 {
				view.Offers = append(view.Offers, task.Offer{Record: request.Record})
			}
		}
		return func() { job.Done(m, view, nil) }
	case Take:
		return func() {
			for _, o := range job.Offers {
				if request := b.role.at(o.Seq); request != nil && !request.claimed {
					request.claimed = true
					job.Took(m, o)
				}
			}
			job.Done(m)
			w.handBack(m.Claims.Abandoned())
		}
	}
	panic("the model does not know this job")
}
