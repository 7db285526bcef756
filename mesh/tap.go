package mesh

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// ErrMissed says that a tap has lost news, to a reconnect or to a flood.
var ErrMissed = errors.New("some messages were missed")

// Tap is an onlooker's subscription to messages as they are stored. Unlike a Watch it stands for no agent.
type Tap struct {
	c      *Conn
	news   chan *nats.Msg
	subs   []*nats.Subscription
	losses uint64
}

// Tap follows all posts, a mailbox and some roles' requests. A name may be "*".
func (c *Conn) Tap(ctx context.Context, mailbox string, roles []string) (*Tap, error) {
	t, subjects := &Tap{c: c, news: make(chan *nats.Msg, 1024)}, []string{wire.Mailbox(mailbox), wire.Post("*", "*")}
	for _, role := range roles {
		subjects = append(subjects, wire.Ask(role, "*"))
	}
	for _, subject := range subjects {
		sub, err := c.nc.ChanSubscribe(wire.Live(subject), t.news)
		if err != nil {
			t.Close()
			return nil, c.unreachable(err)
		}
		t.subs = append(t.subs, sub)
	}
	err := c.Flush(ctx)
	if t.losses = t.countLosses(); err != nil {
		t.Close()
	}
	return t, err
}

// Close ends the subscription.
func (t *Tap) Close() {
	for _, sub := range t.subs {
		_ = sub.Unsubscribe() // fails only if the connection is closed
	}
}

func (t *Tap) countLosses() uint64 {
	n := t.c.nc.Stats().Reconnects
	for _, sub := range t.subs {
		dropped, _ := sub.Dropped()
		n += uint64(max(0, dropped))
	}
	return n
}

// Next waits for a message. If that is already gone, the error is message.NotFound, and the record has its id and sender.
func (t *Tap) Next(ctx context.Context) (Record, error) {
	for {
		if losses := t.countLosses(); losses != t.losses && len(t.news) == 0 {
			t.losses = losses
			return Record{}, ErrMissed
		}
		select {
		case <-ctx.Done():
			return Record{}, ctx.Err()
		case <-time.After(time.Second):
			if t.c.shutOut.Load() {
				return Record{}, t.c.denied()
			}
		case m := <-t.news:
			if s := asStored(m); s.seq != 0 {
				s.subject = m.Subject
				return t.read(ctx, s)
			}
		}
	}
}

func (t *Tap) read(ctx context.Context, news stored) (r Record, err error) {
	if rest, isMail := strings.CutPrefix(news.subject, liveMail); isMail {
		to, _, _ := strings.Cut(rest, ".")
		r = t.c.record(Mailbox(to), news)
		r.To = to
		return r, nil
	}
	feed := Posts("*", "*")
	if strings.HasPrefix(news.subject, liveAsk) {
		feed = Requests(wire.FromEnd(news.subject, 1))
	}
	for range Lagging(100 * time.Millisecond) {
		if r, err = t.c.At(ctx, feed, news.seq); !t.c.clustered || !errors.Is(err, message.NotFound) {
			break
		}
	}
	if err != nil {
		r.ID, r.Kind, r.From = feed.store.ID(news.seq), feed.kind, news.publisher()
	}
	return r, err
}
