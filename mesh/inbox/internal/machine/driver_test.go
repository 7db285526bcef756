package machine

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/message"
)

const (
	me       = "bob"
	goodRole = "worker"
	// brokenRole's queue can never be read.
	brokenRole = "broken"
)

// world is a machine, a model of its broker, and a driver that may do things in any order.
type world struct {
	t *testing.T
	*rand.Rand
	broker
	m      *Machine
	cfg    Config
	limits limits
	now    time.Time

	// jobs are yet to be done, and results are done but yet to reach the machine.
	jobs    []Job
	results []func()
	news    []func()
	reads   []*read
	// missed says that the connection was made anew, which the machine hears of before any result or news.
	missed    bool
	revisions uint64

	// unconfirmed holds the items that readers have been given.
	unconfirmed []given
	// told is all the warnings that answers have carried.
	told string
	// repeats says that a stream or the position has gone backwards, so that messages may come twice.
	repeats bool
	// unnoticed says that a stream has gone backwards with no reconnect.
	unnoticed bool
	trail     []string
}

type read struct {
	call   *Call
	reader Reader
	query  Query
}

type given struct {
	message.Item
	reader Reader
}

func (w *world) log(format string, args ...any) {
	w.trail = append(w.trail, fmt.Sprintf(format, args...))
}

func (w *world) fail(format string, args ...any) {
	w.t.Helper()
	w.t.Fatalf("%s\nwith %+v, after:\n%s", fmt.Sprintf(format, args...), w.cfg, strings.Join(w.trail[max(0, len(w.trail)-400):], "\n"))
}

func pick[T any](w *world, from ...T) T { return from[w.IntN(len(from))] }

func take[T any](w *world, from *[]T) T {
	i := w.IntN(len(*from))
	v := (*from)[i]
	*from = slices.Delete(*from, i, i+1)
	return v
}

// start is a new process. Nothing of the last one is left.
func (w *world) start() {
	w.m, w.jobs, w.results, w.news, w.reads, w.missed = New(w.cfg), nil, nil, nil, nil, false
	w.m.limits = w.limits
	w.m.SetCard(w.card)
	for _, s := range w.byTime {
		s.reader, s.hidden, s.midway, s.claimed, s.unsaved = 0, time.Time{}, false, false, false
	}
}

func (w *world) pass(d time.Duration) {
	if w.now = w.now.Add(d); !w.m.Alarm().IsZero() && !w.m.Alarm().After(w.now) {
		w.m.Tick(w.now)
	}
}

func (w *world) noticeReconnect() {
	if w.missed {
		w.missed = false
		w.m.Hear(feed.News{What: feed.NewsMissed})
	}
}

func (w *world) tell(n int) {
	for w.noticeReconnect(); n > 0 && len(w.news) > 0; n-- {
		w.news[0]()
		w.news = w.news[1:]
	}
}

func (w *world) catchUp() {
	if w.tell(len(w.news)); w.cfg.Clustered {
		w.m.Hear(feed.News{What: feed.PollDue})
	}
}

// work moves one job on, and reports whether there was any.
func (w *world) work() bool {
	switch {
	case len(w.jobs) > 0 && (len(w.results) == 0 || w.IntN(2) == 0):
		w.results = append(w.results, w.perform(take(w, &w.jobs)))
	case len(w.results) > 0:
		w.noticeReconnect()
		take(w, &w.results)()
	default:
		return false
	}
	return true
}

// finish steps a call to its end on a broker that answers at once.
func (w *world) finish(call *Call, next func(*Call, time.Time) Step) Step {
	w.t.Helper()
	for range 20_000 {
		step := next(call, w.now)
		if w.jobs = append(w.jobs, step.Jobs...); step.Done {
			return step
		}
		if w.checkMemory(); !w.work() {
			w.fail("no progress: a call waits, and no job is running")
		}
	}
	w.fail("no progress: a call never ends")
	return Step{}
}

// calm ends all that is under way, lets failed sources recover, and has the machine look at the broker.
func (w *world) calm() {
	for range 4 {
		w.catchUp()
		for w.work() {
		}
		w.pass(retryPause)
		w.finish(w.m.Begin(w.now), w.m.Refresh)
		for w.work() {
		}
		if w.m.mailbox.retryAt.After(w.now) || w.m.posts.retryAt.After(w.now) {
			w.pass(deposedLeader)
		}
	}
}

func (w *world) save() {
	confirmed := slices.DeleteFunc(slices.Concat(w.mail.kept, w.posts.kept), func(s *sent) bool { return !s.unsaved })
	if w.finish(w.m.Begin(w.now), w.m.Store).Err == nil {
		for _, s := range confirmed {
			s.safe = true
		}
	}
}

func (w *world) beginRead(reader Reader, q Query) *read {
	w.catchUp()
	r := &read{w.m.Begin(w.now), reader, q}
	r.call.Last = true
	w.m.Reading(1)
	return r
}

func (w *world) step(r *read) func(*Call, time.Time) Step {
	return func(call *Call, now time.Time) Step {
		step := w.m.Read(call, r.reader, r.query, now, 0)
		if step.Done && step.Err == nil {
			w.receive(r, step.Answer.Answer)
		}
		if step.Done {
			w.endRead()
		}
		return step
	}
}

func (w *world) endRead() {
	w.m.Reading(-1)
	w.handBack(w.m.Claims.Abandoned())
}

func (w *world) handBack(ids []string) {
	for _, id := range ids {
		for _, request := range w.role.kept {
			if request.ID == id {
				request.claimed, request.reader, request.midway = false, 0, false
			}
		}
		w.m.Claims.Forget(id)
	}
}

// receive checks an answer, and notes what it showed.
func (w *world) receive(r *read, answer message.Answer) {
	w.log("read by %d %+v showed %d, held %d", r.reader, r.query, len(answer.Shown), answer.Held)
	if w.told += answer.Text[max(0, strings.Index(answer.Text, "Note: ")):]; !framing.Fits(answer.Text, r.query.Budget) {
		w.fail("an answer is over its budget")
	}
	if !slices.IsSortedFunc(answer.Shown, func(a, b message.Item) int { return urgency(a) - urgency(b) }) {
		w.fail("an answer is out of rank: %v", message.IDs(answer.Shown))
	}
	for i, it := range answer.Shown {
		if i > 0 && it.Kind == message.Anycast && answer.Shown[i-1].Kind == it.Kind && r.query.Peek && len(w.m.requests.entries) == 0 && it.Part == nil &&
			w.byTime[it.Time.UnixNano()].Seq < w.byTime[answer.Shown[i-1].Time.UnixNano()].Seq {
			w.fail("requests are offered out of their queue's order")
		}
		s, part := w.byTime[it.Time.UnixNano()], message.Part{End: len(it.Text)}
		if it.Part != nil {
			part = *it.Part
		}
		switch {
		case it.Text != s.Text[part.Start:part.End] || part.Start > s.shown:
			w.fail("%s skips or changes text", it.ID)
		case w.repeats || !s.owed:
		case s.safe:
			w.fail("%s came again after its confirmation was stored", it.ID)
		case s.reader != 0 || w.now.Before(s.hidden):
			w.fail("%s was shown while it was leased or put off", it.ID)
		}
		if s.shown = max(s.shown, part.End); !r.query.Peek {
			s.reader, s.midway = r.reader, part.End < len(s.Text)
			w.unconfirmed = append(w.unconfirmed, given{it, r.reader})
		}
	}
}

func urgency(it message.Item) int {
	switch {
	case it.Kind == message.DM:
		return mailRank
	case it.Kind == message.Anycast:
		return requestRank
	case it.Replay:
		return replayRank
	}
	return liveRank // with mentions, which a channel joined later shows as ordinary posts
}

func (w *world) confirm(it message.Item) {
	w.noticeReconnect()
	if w.finish(w.m.Begin(w.now), w.m.Verify).Err != nil {
		w.unconfirmed = append(w.unconfirmed, given{it, w.byTime[it.Time.UnixNano()].reader})
		return
	}
	ref, _ := message.ParseID(it.ID)
	// After a stream has gone backwards, the id may name another message than the one that was shown.
	named := []*sent{w.byTime[it.Time.UnixNano()]}
	found := map[string]feed.Record{}
	if now := w.streamOf(named[0].feed).at(ref.Seq); now != nil && now.post == nil {
		if named = append(named, now); len(w.m.Unbuffered([]message.Ref{ref})) > 0 {
			found[now.ID] = now.Record
		}
	}
	before := w.m.activity.Confirms
	done := w.m.Confirm([]string{it.ID}, []message.Ref{ref}, found)
	w.log("ack %s (seq %d): %v", it.ID, ref.Seq, done.IDs)
	for _, s := range named {
		if w.m.activity.Confirms > before {
			s.reader, s.midway = 0, false
			if s.shown == len(s.Text) && (ref.End == 0 || ref.End == len(s.Text)) {
				s.acked, s.unsaved = true, true
			}
		}
	}
	// A request that has been seen is answered at once.
	if s := named[0]; s.Kind == message.Anycast && s.acked {
		w.role.kept = slices.DeleteFunc(w.role.kept, func(request *sent) bool { return request == s })
		w.m.Claims.Forget(s.ID)
	}
}

func (w *world) release(reader Reader, ids []string, until time.Time) {
	released, requests := w.m.Release(reader, ids, until)
	w.log("release by %d: %v", reader, released)
	for _, s := range w.byTime {
		if s.reader == reader && slices.ContainsFunc(released, func(id string) bool { return strings.HasPrefix(id, s.ID) }) {
			if s.reader = 0; s.Kind != message.Anycast {
				s.hidden = until
			}
		}
	}
	w.handBack(requests)
}

// Begin starts a call, which reflects all input so far.
func (m *Machine) Begin(now time.Time) *Call {
	c := new(Call)
	m.Renew(c, now)
	return c
}
