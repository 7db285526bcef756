package feed

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// ErrMissed says that a Follower has lost news, to a reconnect or to a flood.
var ErrMissed = errors.New("some messages were missed")

// Follower is an onlooker's subscription to messages as they are stored. Unlike a Watch it stands for no agent.
type Follower struct {
	c      *Client
	news   chan *store.Signal
	subs   []*store.Subscription
	losses uint64
}

// Follow follows all posts, a mailbox and some roles' requests. A name may be "*".
func (c *Client) Follow(ctx context.Context, mailbox string, roles []string) (*Follower, error) {
	t, subjects := &Follower{c: c, news: make(chan *store.Signal, 1024)}, []string{wire.Mailbox(mailbox), wire.Post("*", "*")}
	for _, role := range roles {
		subjects = append(subjects, wire.Ask(role, "*"))
	}
	for _, subject := range subjects {
		sub, err := c.store.Signals.Listen(wire.Live(subject), t.news)
		if err != nil {
			t.Close()
			return nil, err
		}
		t.subs = append(t.subs, sub)
	}
	err := c.store.Signals.Flush(ctx)
	if t.losses = t.countLosses(); err != nil {
		t.Close()
	}
	return t, err
}

// Close ends the subscription.
func (t *Follower) Close() {
	for _, sub := range t.subs {
		_ = sub.Unsubscribe() // fails only if the connection is closed
	}
}

func (t *Follower) countLosses() uint64 {
	n := t.c.store.Signals.Reconnects()
	for _, sub := range t.subs {
		dropped, _ := sub.Dropped()
		n += uint64(max(0, dropped))
	}
	return n
}

// Next waits for a message. If that is already gone, the error is message.NotFound, and the record has its id and sender.
func (t *Follower) Next(ctx context.Context) (Record, error) {
	for {
		if losses := t.countLosses(); losses != t.losses && len(t.news) == 0 {
			t.losses = losses
			return Record{}, ErrMissed
		}
		select {
		case <-ctx.Done():
			return Record{}, ctx.Err()
		case <-time.After(time.Second):
			if err := t.c.store.Signals.Err(); err != nil {
				return Record{}, err
			}
		case m := <-t.news:
			if s := store.FromNews(m); s.Seq != 0 {
				s.Subject = m.Subject
				return t.read(ctx, s)
			}
		}
	}
}

func (t *Follower) read(ctx context.Context, news store.Message) (r Record, err error) {
	if to := wire.Recipient(wire.Stored(news.Subject)); to != "" {
		r = t.c.Decode(Mailbox(to), news)
		r.To = to
		return r, nil
	}
	feed := Posts("*", "*")
	if strings.HasPrefix(news.Subject, liveAsk) {
		feed = Requests(wire.FromEnd(news.Subject, 1))
	}
	for range store.Tries(200 * time.Millisecond) {
		if r, err = t.c.At(ctx, feed, news.Seq); !t.c.store.Clustered() || !errors.Is(err, message.NotFound) {
			break
		}
	}
	if err != nil {
		r.ID, r.Kind, r.From = feed.Store.ID(news.Seq), feed.kind, news.Publisher()
	}
	return r, err
}
