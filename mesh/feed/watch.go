package feed

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/meshmail/meshmail/mesh/message"

	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
)

// News is one thing that a Watch has heard. Mail comes whole. Of a post or a mention, Record has only
// At, Stored, Channel and From, and of a change to a queue only Role.
type News struct {
	What NewsKind
	Record
}

// NewsKind is what News is of.
type NewsKind int

// The kinds of news.
const (
	NewMail NewsKind = iota
	NewPost
	NewMention
	QueueChanged
	CardChanged // by another process under the agent's name
	NewsMissed  // or it may have been, so every feed needs another look
	PollDue     // NewsMissed as a matter of routine: a cluster can lose news unnoticed
)

// Watch is a subscription to news of an agent's feeds.
type Watch struct {
	c      *Client
	hear   func(News)
	news   chan *store.Signal
	sync   chan struct{}
	missed chan struct{}
	ended  chan struct{}

	mu   sync.Mutex
	subs map[string]*store.Subscription
}

// Watch reports news of the agent's mail, mentions and roles until ctx ends,
// and makes the agent count as online. Calls of hear do not overlap, and must not block.
func (c *Client) Watch(ctx context.Context, hear func(News), roles []string) (*Watch, error) {
	w := &Watch{
		c: c, hear: hear, news: make(chan *store.Signal, 1024), sync: make(chan struct{}),
		missed: make(chan struct{}, 1), ended: make(chan struct{}), subs: map[string]*store.Subscription{},
	}
	me := c.store.Agent()
	err := errors.Join(w.add(wire.Live(wire.Mailbox(me))), w.add(wire.Live(wire.Mention(me, "*", "*"))), w.add(wire.Here(me)))
	if err = errors.Join(err, w.FollowRoles(roles)); err != nil {
		return nil, err
	}
	c.store.Signals.OnMissed(func() {
		select {
		case w.missed <- struct{}{}:
		default:
		}
	})
	go w.run(ctx)
	return w, nil
}

func (w *Watch) add(subject string) (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.subs[subject] == nil {
		w.subs[subject], err = w.c.store.Signals.Listen(subject, w.news)
	}
	return err
}

// FollowRoles adds the requests of roles to the news.
func (w *Watch) FollowRoles(roles []string) (err error) {
	for _, role := range roles {
		err = errors.Join(err, w.add(wire.Live(wire.Ask(role, "*"))), w.add(wire.Nudge(role)))
	}
	return err
}

// Follow adds a channel's posts to the news.
func (w *Watch) Follow(channel string) error { return w.add(wire.Live(wire.Post(channel, "*"))) }

// Unfollow undoes Follow.
func (w *Watch) Unfollow(channel string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	subject := wire.Live(wire.Post(channel, "*"))
	_ = w.subs[subject].Unsubscribe() // fails only if there is nothing to undo
	delete(w.subs, subject)
}

// Sync returns once hear has been told of every send that returned before the call.
func (w *Watch) Sync(ctx context.Context) error {
	if err := w.c.store.Signals.Flush(ctx); err != nil {
		return err
	}
	// The first has the loop empty its queue; the second waits until it has.
	for range 2 {
		select {
		case w.sync <- struct{}{}:
		case <-w.ended:
			return context.Canceled
		}
	}
	return nil
}

func (w *Watch) run(ctx context.Context) {
	defer close(w.ended)
	mailbox := Mailbox(w.c.store.Agent())
	reconnects := w.c.store.Signals.Reconnects()
	// The reconnect callback may still be on its way, and the inbox must hear of a reconnect before what follows it.
	checkLink := func() {
		if now := w.c.store.Signals.Reconnects(); now != reconnects {
			reconnects = now
			w.hear(News{What: NewsMissed})
		}
	}
	var poll <-chan time.Time
	if w.c.store.Clustered() {
		poll = time.Tick(2 * time.Second)
	}
	for {
		select {
		case <-poll:
			w.hear(News{What: PollDue})
		case m := <-w.news:
			checkLink()
			w.tell(mailbox, m)
		case <-w.missed:
			w.hear(News{What: NewsMissed})
		case <-w.sync:
			queued := len(w.news)
			checkLink()
			for range queued {
				w.tell(mailbox, <-w.news)
			}
		case <-ctx.Done():
			return
		}
	}
}

// The starts of the subjects of news.
var liveMail, livePost, liveMention, liveAsk = start(wire.Mail("", "")), start(wire.Post("", "")), start(wire.Mention("", "", "")), start(wire.Ask("", ""))

func start(nameless string) string { return strings.TrimRight(wire.Live(nameless), ".") + "." }

func (w *Watch) tell(mailbox Feed, m *store.Signal) {
	is := func(prefix string) bool { return strings.HasPrefix(m.Subject, prefix) }
	switch s := store.FromNews(m); {
	case is(wire.Here("")):
		if len(m.Data) > 0 && string(m.Data) != wire.Token(w.c.directory.CardRevision()) {
			w.hear(News{What: CardChanged})
		}
	case is(wire.Nudge("")):
		w.hear(News{QueueChanged, Record{Item: message.Item{Role: wire.FromEnd(m.Subject, 0)}}})
	case is(liveAsk):
		w.hear(News{QueueChanged, Record{Item: message.Item{Role: wire.FromEnd(m.Subject, 1)}}})
	case s.Seq == 0:
		w.hear(News{What: NewsMissed})
	case is(liveMail):
		s.Subject = m.Subject
		w.hear(News{NewMail, w.c.Decode(mailbox, s)})
	case is(livePost):
		w.hear(News{NewPost, Record{At: s.Seq, Stored: s.Time, Item: message.Item{Channel: wire.FromEnd(m.Subject, 1), From: wire.FromEnd(m.Subject, 0)}}})
	case is(liveMention):
		w.hear(News{NewMention, Record{At: s.Seq, Stored: s.Time}})
	}
}
