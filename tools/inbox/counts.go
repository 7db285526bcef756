package inbox

import (
	"context"
	"slices"
	"time"
)

// Counts is a number of messages by rank. Mail includes requests.
type Counts struct {
	Mail     int `json:"mail"`
	Mentions int `json:"mentions"`
	Posts    int `json:"posts"`
	Replay   int `json:"replay"`
}

// Total adds up the counts.
func (c Counts) Total() int { return c.Mail + c.Mentions + c.Posts + c.Replay }

// Activity counts events since the inbox was made, for deciding when to wake.
type Activity struct {
	// Arrivals counts news that may wake the agent; ArrivalsAtRead is its value at the last read.
	Arrivals, ArrivalsAtRead  int
	Reads, Confirms, Releases int
	// Readers is how many reads are under way. They will take what comes.
	Readers int
}

// State is a summary of the inbox.
type State struct {
	// Unread is all that is not confirmed. Waking is the part that is not leased and may wake the agent.
	Unread, Waking Counts
	Leased         int
	// Channels counts each channel's unread posts.
	Channels map[string]int
	// Oldest is when the oldest unread mail or mention was stored, or zero.
	Oldest time.Time
	// Holding lists the requests that the agent has claimed.
	Holding     []string
	Junk, Newer int
	// Notes are the warnings that the next read will carry.
	Notes []string
	Activity
}

// State returns a summary that reflects every send that returned before the call.
func (in *Inbox) State(ctx context.Context) (State, error) {
	if err := in.catchUp(ctx); err != nil {
		return in.Glance(), err
	}
	return in.Look(ctx)
}

// Look is State for the news that has arrived so far. It asks the broker only if there is some.
func (in *Inbox) Look(ctx context.Context) (State, error) {
	err := in.Open(ctx)
	if err == nil {
		err = in.withTurn(ctx, func() error { return in.freshen(ctx) })
	}
	return in.Glance(), err
}

// Glance returns the summary of what is known without asking the broker.
func (in *Inbox) Glance() State {
	in.mu.Lock()
	defer in.mu.Unlock()
	s := State{Channels: map[string]int{}, Junk: in.position.Junk, Newer: len(in.newer), Activity: in.activity, Notes: slices.Clone(in.position.Notes)}
	now := time.Now()
	age := func(t time.Time) {
		if s.Oldest.IsZero() || t.Before(s.Oldest) {
			s.Oldest = t
		}
	}
	tally := func(l *lane, unread, waking *int) {
		for _, e := range l.entries {
			if e.request != nil {
				if s.Holding = append(s.Holding, e.ID); e.request.seen {
					continue
				}
			}
			*unread++
			if e.reader != nil {
				s.Leased++
			}
			if waking != nil && e.free(now) && (!e.Quiet || e.Channel != "") {
				*waking++
			}
			if e.Channel != "" {
				s.Channels[e.Channel]++
			}
			if e.Channel == "" || l == in.mentions {
				age(e.Time)
			}
		}
	}
	s.Unread.Mail, s.Waking.Mail = in.backlog()
	tally(in.mail, &s.Unread.Mail, &s.Waking.Mail)
	tally(in.requests, &s.Unread.Mail, &s.Waking.Mail)
	for _, o := range in.offers() {
		s.Unread.Mail, s.Waking.Mail = s.Unread.Mail+1, s.Waking.Mail+1
		age(o.Time)
	}
	s.Unread.Mentions, s.Waking.Mentions = in.mentions.waiting, in.mentions.waiting
	tally(in.mentions, &s.Unread.Mentions, &s.Waking.Mentions)
	attention := in.Attention()
	for name, ch := range in.channels {
		var waking *int
		if ch.wakes(attention) {
			waking = &s.Waking.Posts
			*waking += ch.live.waiting
		}
		tally(ch.live, &s.Unread.Posts, waking)
		tally(ch.replay, &s.Unread.Replay, nil)
		s.Unread.Posts, s.Unread.Replay = s.Unread.Posts+ch.live.waiting, s.Unread.Replay+ch.replay.waiting
		s.Channels[name] += ch.live.waiting + ch.replay.waiting
	}
	return s
}

// Note leaves a warning for the next read, in this process or a later one.
func (in *Inbox) Note(text string) {
	in.locked(func() {
		in.position.Note(text)
		in.edits++
	})
}
