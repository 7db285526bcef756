package observe

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/message"

	"golang.org/x/sync/errgroup"

	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/wire"
)

// Snapshot is the state of a space at one time.
type Snapshot struct {
	Space    string    `json:"space"`
	Now      time.Time `json:"now"`
	All      bool      `json:"all"`
	Agents   []Agent   `json:"agents"`
	Channels []string  `json:"channels"`
	Queues   []Queue   `json:"queues"`
	// Talk is the busiest pairs, by the mail and posts that are still kept.
	Talk []Talk `json:"talk"`
}

// Agent is one row of the roster.
type Agent struct {
	Name     string    `json:"name"`
	Roles    []string  `json:"roles"`
	Online   bool      `json:"online"`
	Status   string    `json:"status"`
	Activity string    `json:"activity"`
	LastSeen time.Time `json:"lastSeen"`
	// Unread counts mail, and for an agent that answers also its requests and mentions.
	Unread int       `json:"unread"`
	Oldest time.Time `json:"oldest,omitzero"`
	// Wakes and Slowed are as in mesh.Pulse.
	Wakes  bool             `json:"wakes"`
	Slowed bool             `json:"slowed"`
	Spent  *directory.Spent `json:"spent,omitempty"`
}

// Talk counts the messages from an agent to another, or to a #channel.
type Talk struct {
	From  string `json:"from"`
	To    string `json:"to"`
	Count uint64 `json:"count"`
}

// mostTalk is how many pairs a snapshot holds.
const mostTalk = 200

// mailbox is what was learnt of one, which holds until it changes.
type mailbox struct {
	state   store.StreamState
	senders map[string]uint64
	// oldest is when the first message after floor was stored.
	floor  uint64
	oldest time.Time
}

// Snapshot looks at the whole space.
func (o *Observer) Snapshot(ctx context.Context) (Snapshot, error) {
	peers, err := o.Directory.Roster(ctx)
	if err != nil {
		return Snapshot{}, err
	}
	s := Snapshot{Space: o.Space(), All: o.All, Now: o.Now()}
	for _, p := range peers {
		a := Agent{Name: p.Name, Roles: p.Roles, Online: p.Online, Activity: p.Activity, LastSeen: p.Written, Spent: p.Spent, Status: p.Presence()}
		if p.Pulse != nil {
			a.Unread, a.Wakes, a.Slowed, a.LastSeen = p.Pulse.Unread, p.Pulse.Wakes, p.Pulse.Slowed, s.Now
			if a.Unread > 0 {
				a.Oldest = s.Now.Add(-p.Pulse.Oldest)
			}
		}
		s.Agents = append(s.Agents, a)
	}
	if s.Channels, err = o.Directory.ChannelNames(ctx); err != nil {
		return s, err
	}
	if s.Queues, err = o.queues(ctx, s.Agents); err != nil {
		return s, err
	}
	if s.Talk, err = o.postings(ctx); err == nil && o.All {
		err = o.addMail(ctx, &s)
	}
	slices.SortFunc(s.Talk, func(a, b Talk) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), strings.Compare(a.From, b.From), strings.Compare(a.To, b.To))
	})
	s.Talk = s.Talk[:min(len(s.Talk), mostTalk)]
	return s, err
}

func (o *Observer) postings(ctx context.Context) (talk []Talk, err error) {
	counts, err := o.Feeds.CountBySubject(ctx, feed.Posts("*", "*"))
	for subject, n := range counts {
		talk = append(talk, Talk{wire.FromEnd(subject, 0), "#" + wire.FromEnd(subject, 1), n})
	}
	return talk, err
}

// Streams lists as the store does, but gives up sooner: whoever looks on wants to hear that a cluster is down.
func (o *Observer) Streams(ctx context.Context, subject string) ([]*store.StreamInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	streams, err := o.Store.Streams(ctx, subject)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = message.Unreachable.Errorf("the broker has not answered for ten seconds; a cluster without most of its nodes takes no mail")
	}
	return streams, err
}

// mailboxes returns each mailbox's state, by owner. It takes the operator's credential.
func (o *Observer) mailboxes(ctx context.Context) (map[string]store.StreamInfo, error) {
	streams, err := o.Streams(ctx, wire.Mailbox("*"))
	boxes := map[string]store.StreamInfo{}
	for _, s := range streams {
		if owner, ok := strings.CutPrefix(s.Config.Name, wire.MailStream("")); ok {
			boxes[owner] = *s
		}
	}
	return boxes, err
}

// addMail adds who wrote to whom, and the backlogs of the agents that cannot tell their own.
func (o *Observer) addMail(ctx context.Context, s *Snapshot) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	states, statesErr := o.mailboxes(ctx)
	positions, err := o.Feeds.Positions(ctx)
	if err = errors.Join(statesErr, err); err != nil {
		return err
	}
	boxes := make([]mailbox, len(s.Agents))
	var looking errgroup.Group
	looking.SetLimit(16)
	for i := range s.Agents {
		a, position := &s.Agents[i], positions[s.Agents[i].Name]
		looking.Go(func() (err error) {
			boxes[i], err = o.look(ctx, a, states[a.Name].State, position.Track(feed.MailTrack).Done)
			return err
		})
	}
	if err := looking.Wait(); err != nil {
		return err
	}
	clear(o.boxes)
	for i, a := range s.Agents {
		o.boxes[a.Name] = boxes[i]
		for _, from := range slices.Sorted(maps.Keys(boxes[i].senders)) {
			s.Talk = append(s.Talk, Talk{from, a.Name, boxes[i].senders[from]})
		}
	}
	return nil
}

// look asks the broker only about what has changed in a mailbox.
func (o *Observer) look(ctx context.Context, a *Agent, state store.StreamState, read feed.Spans) (mailbox, error) {
	box, source := o.boxes[a.Name], feed.Mailbox(a.Name)
	if state.Msgs == 0 {
		return mailbox{}, nil
	}
	if state.LastSeq != box.state.LastSeq || state.Msgs != box.state.Msgs {
		counts, err := o.Feeds.CountBySubject(ctx, source)
		if err != nil {
			return box, err
		}
		box.state, box.senders = state, map[string]uint64{}
		for subject, n := range counts {
			box.senders[wire.FromEnd(subject, 0)] += n
		}
	}
	unread := read.Gaps(state.FirstSeq-1, state.LastSeq)
	if len(unread) == 0 || a.Online && a.Status != directory.NotAnswering {
		return box, nil
	}
	if box.oldest.IsZero() || box.floor != unread[0].After {
		page, err := o.Feeds.Fetch(ctx, source, unread[0].After, 1, math.MaxInt)
		if len(page.Records) == 0 {
			return box, err
		}
		box.floor, box.oldest = unread[0].After, page.Records[0].Time
	}
	a.Unread, a.Oldest = unread.Len(), box.oldest
	return box, nil
}
