package inbox

import "github.com/meshmail/meshmail/mesh"

// Mail that arrives while the buffer is below these goes straight in, which
// spares a waiting reader a fetch.
const (
	liveEntries = 512
	liveBytes   = 2 << 20
)

// watcher is the inbox as a mesh.Watcher.
type watcher struct{ in *Inbox }

func (w watcher) Mail(r mesh.Record) {
	in, l := w.in, w.in.mail
	in.locked(func() {
		l.newest = max(l.newest, r.Seq)
		if r.Seq == l.cursor+1 && len(l.entries) < liveEntries && in.bytes < liveBytes {
			in.pass(l, r)
		} else if r.Quiet {
			in.quiet.Add(0, l.cursor)
			in.quiet.Add(r.Seq-1, r.Seq)
		}
		in.arrived(!r.Quiet)
	})
}

func (w watcher) Post(channel, from string, seq uint64) {
	in := w.in
	in.locked(func() {
		ch := in.channels[channel]
		if ch == nil || seq <= ch.live.cursor {
			return
		}
		ch.live.newest = max(ch.live.newest, seq)
		if from != in.conn.Agent() {
			ch.live.waiting++
			in.arrived(ch.wakes(in.Attention()))
		}
	})
}

func (w watcher) Mention(at uint64) {
	in, l := w.in, w.in.mentions
	in.locked(func() {
		if at > l.cursor {
			l.newest, l.waiting = max(l.newest, at), l.waiting+1
		}
		in.arrived(true)
	})
}

func (w watcher) Queue(role string) {
	in := w.in
	in.locked(func() {
		if q := in.queues[role]; q != nil {
			q.stale = true
			in.signal()
		}
		for _, e := range in.requests.entries {
			e.request.check()
		}
	})
}

func (w watcher) Card() {
	w.in.locked(func() { w.in.cardStale = true })
	w.in.kick()
}

func (w watcher) Poll() {
	in := w.in
	in.locked(func() {
		in.mail.stale, in.mentions.stale = true, true
		for _, ch := range in.channels {
			ch.live.stale = true
		}
		for _, q := range in.queues {
			q.stale = true
		}
		in.signal()
	})
}

func (w watcher) Missed() {
	w.Poll()
	in := w.in
	in.locked(func() {
		// A broker that crashed may have lost the last position.
		in.edits++
		in.arrived(true)
	})
	in.kick()
}

// arrived needs mu.
func (in *Inbox) arrived(wakes bool) {
	if wakes {
		in.activity.Arrivals++
	}
	in.signal()
}
