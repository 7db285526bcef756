package machine

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/message"
)

var seeds = flag.Int("seeds", 80, "how many random histories the model test runs")

// The limits are small, so that a short history reaches them all.
var smallLimits = limits{held: load{40, 400 << 10}, ahead: load{6, 40 << 10}, early: load{3, 20 << 10}, live: load{8, 20 << 10}, page: 4}

const (
	longestText = 30_000
	largestRead = 16_000
)

var (
	channelNames = []string{"a", "b", "c", "d", "e", "f", "g"}
	letters      = strings.Repeat("the quick brown fox jumps over the lazy dog. ", longestText/40)
)

func TestPromisesHoldInAnyOrderOfEvents(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := newWorld(t, seed)
			// Each history leaves some kinds of event out, so that the rest reach further.
			var events []func(*world)
			for _, e := range allEvents {
				if e.always || w.IntN(2) == 0 {
					events = append(events, slices.Repeat([]func(*world){e.happen}, e.weight)...)
				}
			}
			for range 400 {
				pick(w, events...)(w)
				w.checkMemory()
				w.checkNothingClearedUnshown()
			}
			w.checkNothingLost()
		})
	}
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{t: t, Rand: rand.New(rand.NewPCG(seed, 0)), limits: smallLimits, now: time.Unix(1e9, 0)}
	w.clock, w.byTime, w.card.Channels = w.now, map[int64]*sent{}, map[string]directory.Membership{}
	w.cfg = Config{Agent: me, Roles: pick(w, nil, []string{goodRole}, []string{brokenRole, goodRole}), Claims: pick(w, 1, 3), Clustered: w.IntN(4) == 0, Render: framing.Inbox}
	for _, name := range channelNames[:w.IntN(len(channelNames)+1)] {
		w.card.Channels[name] = directory.Membership{Mode: Normal}
	}
	w.start()
	return w
}

var allEvents = []struct {
	happen func(*world)
	weight int
	always bool
}{
	{(*world).sendMail, 8, true},
	{(*world).sendPost, 8, true},
	{(*world).checkedRead, 4, true},
	{func(w *world) { w.work() }, 12, true},
	{func(w *world) { w.tell(w.IntN(5)) }, 6, true},
	{(*world).ackSome, 8, false},
	{(*world).sendRequest, 2, false},
	{(*world).flood, 1, false},
	{(*world).overlappingRead, 12, false},
	{(*world).releaseSome, 2, false},
	{(*world).failJob, 2, false},
	{(*world).restart, 1, false},
	{(*world).loseNews, 1, false},
	{(*world).damageMail, 1, false},
	{(*world).trimMail, 1, false},
	{(*world).agePosts, 1, false},
	{(*world).goBackwards, 1, false},
	{(*world).changeSettings, 1, false},
	{(*world).save, 3, false},
	{func(w *world) { w.log("maintain"); w.m.Maintain() }, 1, false},
	{func(w *world) { w.pass(time.Duration(w.IntN(1500)) * time.Millisecond) }, 2, false},
	{(*world).stepClock, 1, false},
}

func (w *world) draft(kind message.Kind) feed.Record {
	size := pick(w, 1, 20, 20, 200, 200, 200, 200, 20, 1500, 5000, pick(w, 1, 5000, longestText))
	r := feed.Record{Item: message.Item{Kind: kind, From: pick(w, "ann", "cat", "dan"), Text: letters[w.IntN(40):][:size]}}
	if w.IntN(40) == 0 {
		r.Fault = pick(w, feed.ErrNewer, error(message.Invalid))
	}
	return r
}

var question = feed.Mailbox("ann").Store.ID(1)

func (w *world) sendMail() {
	r := w.draft(message.DM)
	r.ReplyTo = pick(w, "", "", "", question)
	s := w.store(feed.Mailbox(me), r)
	s.owed, w.news = r.Fault == nil, append(w.news, func() { w.m.Hear(feed.News{What: feed.NewMail, Record: s.Record}) })
	w.log("mail %d from %s, %d bytes", s.Seq, s.From, len(s.Text))
}

func (w *world) sendPost() {
	r := w.draft(message.Channel)
	r.Channel, r.From = pick(w, channelNames...), pick(w, r.From, r.From, r.From, me)
	_, member := w.card.Channels[r.Channel]
	r.Mentioned = member && r.From != me && r.Fault == nil && w.IntN(8) == 0
	s := w.store(feed.Posts(r.Channel, "*"), r)
	if s.owed = member && r.From != me && r.Fault == nil; member {
		w.news = append(w.news, func() { w.m.Hear(feed.News{What: feed.NewPost, Record: s.Record}) })
	}
	w.log("post %d in %s from %s, %d bytes, mention %v", s.Seq, s.Channel, s.From, len(s.Text), s.Mentioned)
	if r.Mentioned && w.IntN(5) > 0 { // or its sender died first
		pointer := w.store(feed.Mentions(me), feed.Record{})
		pointer.post, w.news = s, append(w.news, func() { w.m.Hear(feed.News{What: feed.NewMention, Record: pointer.Record}) })
	}
}

func (w *world) sendRequest() {
	r := w.draft(message.Anycast)
	r.Role, r.Fault = goodRole, nil
	s := w.store(feed.Requests(goodRole), r)
	s.owed, w.news = len(w.cfg.Roles) > 0, append(w.news, func() {
		w.m.Hear(feed.News{What: feed.QueueChanged, Record: feed.Record{Item: message.Item{Role: goodRole}}})
	})
	w.log("request %d, %d bytes", s.Seq, len(s.Text))
}

func (w *world) flood() {
	send := pick(w, w.sendPost, w.sendPost, w.sendPost, w.sendMail, w.sendRequest)
	for range w.IntN(150) {
		send()
	}
}

func (w *world) query() Query {
	return Query{
		Budget: pick(w, message.MinBudget, 4000, largestRead), Limit: pick(w, 0, 0, 1, 3), Peek: w.IntN(4) == 0,
		ReplyTo: pick(w, "", "", "", "", question),
	}
}

// overlappingRead starts a read, takes one a step on, or gives one up.
func (w *world) overlappingRead() {
	if len(w.reads) < 2 {
		w.reads = append(w.reads, w.beginRead(pick[Reader](w, 1, 2), w.query()))
	}
	r := take(w, &w.reads)
	if w.IntN(20) == 0 {
		w.endRead()
		return
	}
	step := w.step(r)(r.call, w.now)
	if w.jobs = append(w.jobs, step.Jobs...); !step.Done {
		w.reads = append(w.reads, r)
	}
}

func (w *world) ackSome() {
	for n := w.IntN(8); n > 0 && len(w.unconfirmed) > 0; n-- {
		w.confirm(take(w, &w.unconfirmed).Item)
	}
	if w.IntN(4) == 0 { // an id that may never have been shown
		if kept := slices.Concat(w.mail.kept, w.posts.kept); len(kept) > 0 {
			if s := pick(w, kept...); s.post == nil && s.shown == 0 {
				w.confirm(s.Item)
			}
		}
	}
}

func (w *world) releaseSome() {
	if reader := pick[Reader](w, 1, 2); w.IntN(2) == 0 {
		w.release(reader, w.m.Leases(reader), time.Time{})
	} else if len(w.unconfirmed) > 0 {
		it := pick(w, w.unconfirmed...)
		w.release(it.reader, []string{it.ID}, w.now.Add(time.Duration(w.IntN(20))*time.Second))
	}
}

func (w *world) failJob() {
	if len(w.jobs) > 0 {
		job := take(w, &w.jobs)
		w.log("a %T fails", job)
		if w.IntN(3) == 0 {
			w.m.Cancelled(job)
		} else {
			w.m.Failed(job, errAway, w.now)
		}
	}
}

// noticeFirst keeps to what the machine promises: with no reconnect, only news and its time can show that a stream went backwards.
func (w *world) noticeFirst() {
	if w.unnoticed {
		w.calm()
		w.m.Maintain()
		w.calm()
		w.save()
		w.unnoticed = false
	}
}

func (w *world) stepClock() {
	w.noticeFirst()
	w.clock = w.clock.Add(time.Duration(w.IntN(7200)-3600) * time.Second)
}

func (w *world) restart() {
	w.noticeFirst()
	w.log("restart")
	w.start()
}

func (w *world) loseNews() {
	w.noticeFirst()
	w.log("news is lost")
	w.news, w.missed = w.news[:w.IntN(len(w.news)+1)], true
}

// damageMail has a read pass over a record, which the broker then mends as it restarts.
func (w *world) damageMail() {
	if len(w.mail.kept) > 0 {
		s := pick(w, w.mail.kept...)
		w.log("mail %d is damaged", s.Seq)
		s.damaged = true
		w.calm()
		w.read(w.query())
		w.loseNews()
		s.damaged = false
	}
}

func (w *world) trimMail() {
	w.calm()
	w.save()
	read, sure := w.m.ReadMail()
	if !sure {
		return
	}
	w.log("trim %v", read)
	w.mail.kept = slices.DeleteFunc(w.mail.kept, func(s *sent) bool {
		if read.Has(s.Seq) && s.owed && !s.acked {
			w.fail("unread mail %d would be deleted", s.Seq)
		}
		return read.Has(s.Seq) && w.IntN(4) > 0
	})
	if w.mail.first = w.mail.last; len(w.mail.kept) > 0 {
		w.mail.first = w.mail.kept[0].Seq - 1
	}
}

func (w *world) agePosts() {
	s := &w.posts
	s.first += w.Uint64N(s.last - s.first + 1)
	w.log("posts up to %d age out", s.first)
	s.kept = slices.DeleteFunc(s.kept, func(post *sent) bool { return post.Seq <= s.first })
}

// goBackwards cuts the end off a stream: under a restarting broker, a stopped sidecar, or neither.
func (w *world) goBackwards() {
	w.noticeFirst()
	how, s := pick(w, "reconnect", "restart", "unnoticed"), pick(w, &w.mail, &w.posts)
	if how == "unnoticed" {
		w.calm()
		for stored := range w.byTime { // that news is told by its time
			w.clock = time.Unix(0, max(w.clock.UnixNano(), stored))
		}
	}
	s.last -= w.Uint64N(min(s.last-s.first, 30) + 1)
	w.log("%s: a stream goes back to %d (mail: %v)", how, s.last, s == &w.mail)
	s.kept = slices.DeleteFunc(s.kept, func(m *sent) bool {
		m.owed = m.owed && m.Seq <= s.last
		return m.Seq > s.last
	})
	if s.lastStored, w.repeats = (time.Time{}), true; len(s.kept) > 0 {
		s.lastStored = s.kept[len(s.kept)-1].Stored
	}
	if how == "unnoticed" {
		w.unnoticed = true
		return
	}
	// The stream may grow past its old end before the machine looks.
	for range w.IntN(40) {
		pick(w, w.sendMail, w.sendPost)()
	}
	if w.news, w.missed = nil, true; how == "restart" {
		w.start()
	}
}

func (w *world) changeSettings() {
	w.calm()
	name := pick(w, channelNames...)
	w.changeCard(func(card *directory.Card) {
		_, member := card.Channels[name]
		switch {
		case w.IntN(2) == 0:
			card.Attention = pick(w, Open, DND, Focus)
		case member:
			delete(card.Channels, name)
			for _, s := range w.byTime {
				s.owed = s.owed && s.Channel != name
			}
		default:
			card.Channels[name] = directory.Membership{Mode: pick(w, Normal, Quiet), Joined: w.posts.last, Heard: w.posts.last, After: w.posts.last - w.Uint64N(w.posts.last-w.posts.first+1)}
		}
	})
	w.log("card: %+v", w.card)
	w.m.SetCard(w.card)
	w.calm()
	w.m.Maintained()
	w.save()
}

// checkedRead reads from a calm broker, where the model knows what must be shown.
func (w *world) checkedRead() {
	w.calm()
	q := w.query()
	mail, posts := w.available(&w.mail, q), w.available(&w.posts, q)
	answer := w.read(q)
	switch {
	case mail && (len(answer.Shown) == 0 || answer.Shown[0].Kind != message.DM):
		w.fail("mail is not first: %v, held %d", message.IDs(answer.Shown), answer.Held)
	case posts && len(answer.Shown) == 0:
		w.fail("no progress: posts wait, and a read shows nothing: %s", answer.Text)
	}
}

func (w *world) read(q Query) message.Answer {
	r := w.beginRead(pick[Reader](w, 1, 2), q)
	step := w.finish(r.call, w.step(r))
	if step.Err != nil {
		w.fail("a read failed: %v", step.Err)
	}
	return step.Answer.Answer
}

// available reports whether a stream surely has a message that a read may show.
func (w *world) available(stream *modelStream, q Query) bool {
	var held load
	for _, s := range w.byTime {
		// A long message that is half read holds up others, which the model does not follow.
		if leased := s.reader != 0 || w.now.Before(s.hidden); leased && w.streamOf(s.feed) == stream {
			if held = held.with(&entry{Record: s.Record}); s.midway || held.reaches(w.limits.held) {
				return false
			}
		}
	}
	return q.ReplyTo == "" && slices.ContainsFunc(stream.kept, func(s *sent) bool {
		return s.owed && !s.acked && s.reader == 0 && !w.now.Before(s.hidden) && (s.Channel == "" || w.card.Attention != Focus)
	})
}

func (w *world) checkMemory() {
	// Beyond its limits a rank may hold what was on its way: a page from each job.
	most := w.limits.held.entries + w.limits.ahead.entries + (maxChannelJobs+1)*largestRead/256
	mostBytes := w.limits.held.bytes + w.limits.ahead.bytes + (maxChannelJobs+1)*(largestRead+longestText)
	m, all := w.m, len(w.m.requests.entries)
	for _, rank := range [][]*cursor{{m.mail}, {m.mentions}, m.channelCursors(false, false), m.channelCursors(true, false)} {
		var held load
		for _, c := range rank {
			held = load{held.entries + len(c.entries), held.bytes + c.bytes}
		}
		if all += held.entries; held.reaches(load{most, mostBytes}) {
			w.fail("a rank holds %+v", held)
		}
	}
	if all != len(m.entries) || len(m.requests.entries) > w.cfg.Claims {
		w.fail("%d entries are in cursors, of %d; %d are claims", all, len(m.entries), len(m.requests.entries))
	}
}

func (w *world) checkNothingClearedUnshown() {
	if w.missed || w.unnoticed && len(w.news) > 0 {
		return // the machine cannot know yet
	}
	for stream, kept := range map[*stream][]*sent{w.m.mailbox: w.mail.kept, w.m.posts: w.posts.kept} {
		for _, s := range kept {
			if !s.owed || s.acked || !w.m.usable(stream) {
				continue
			}
			if s.Kind == message.DM && w.m.mail.track.Done.Has(s.Seq) || s.Kind != message.DM && w.m.channels[s.Channel].live.track.Done.Has(s.Seq) {
				w.fail("%s %d is cleared, with %d of its %d bytes shown and no confirmation", s.Kind, s.Seq, s.shown, len(s.Text))
			}
		}
	}
}

// checkNothingLost reads to the end, and finds every message confirmed or reported.
func (w *world) checkNothingLost() {
	w.changeCard(func(card *directory.Card) { card.Attention = DND })
	w.m.SetCard(w.card)
	for _, reader := range []Reader{1, 2} {
		w.release(reader, w.m.Leases(reader), time.Time{})
	}
	w.pass(time.Minute)
	w.calm()
	for idle := 0; idle < 2; idle++ {
		answer := w.read(Query{Budget: largestRead})
		for _, it := range answer.Shown {
			w.confirm(it)
			idle = 0
		}
		if len(answer.Shown) == 0 && idle > 0 && answer.Held > 0 {
			w.fail("%d messages are said to be held, and none is shown", answer.Held)
		}
	}
	for _, stored := range slices.Sorted(maps.Keys(w.byTime)) {
		s := w.byTime[stored]
		reported := s.Channel != "" && s.Seq <= w.posts.first && strings.Contains(w.told, "#"+s.Channel+" may be gone")
		if s.owed && !s.acked && !reported {
			w.fail("%s %d (#%s) was lost without a word", s.Kind, s.Seq, s.Channel)
		}
	}
	if s := w.m.Summary(w.now); s.Unread.Total() != 0 || len(w.m.entries) != 0 {
		w.fail("after the last message, %+v are counted and %d buffered", s.Unread, len(w.m.entries))
	}
}
