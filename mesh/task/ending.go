package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// Ending returns how one of the agent's requests has ended, if it has, and the mail that said so, read or not.
func (c *Client) Ending(ctx context.Context, role, id string) (message.Outcome, message.Item, error) {
	r, err := requestOf(message.Item{ID: id, Role: role, From: c.store.Agent()})
	if err != nil {
		return "", message.Item{}, err
	}
	// The record is read first: the mail is stored before it changes.
	all, err := c.Statuses(ctx, r)
	if err != nil {
		return "", message.Item{}, err
	}
	mailbox := feed.Mailbox(c.store.Agent())
	mail, err := c.store.Last(ctx, mailbox.Stream, r.answers())
	if mail.Seq == 0 {
		return all[0].End, message.Item{}, err
	}
	answer := c.feeds.Decode(mailbox, mail)
	return cmp.Or(answer.Outcome, message.Failed), answer.Item, answer.Fault
}

// withdrawn is where an asker's other processes hear of a withdrawal, which brings no mail.
// Any member can publish there, so it only prompts a look.
func (r Ref) withdrawn() string { return wire.Pong(r.Asker, "withdrawn", r.id()) }

// AwaitEnding is Ending once the request has ended. It waits out a broker that is away.
func (c *Client) AwaitEnding(ctx context.Context, role, id string) (message.Outcome, message.Item, error) {
	r, err := requestOf(message.Item{ID: id, Role: role, From: c.store.Agent()})
	if err != nil {
		return "", message.Item{}, err
	}
	news := make(chan *store.Signal, 16)
	for _, subject := range []string{r.withdrawn(), wire.Live(r.answers())} {
		sub, err := c.store.Signals.Listen(subject, news)
		if err != nil {
			return "", message.Item{}, err
		}
		defer func() { _ = sub.Unsubscribe() }()
	}
	for {
		outcome, mail, err := c.Ending(ctx, role, id)
		if outcome != "" || err != nil && !errors.Is(err, message.Unreachable) {
			return outcome, mail, err
		}
		select {
		case <-news:
		case <-time.After(5 * time.Second): // news can be lost, and an older release sends none of a withdrawal
		case <-ctx.Done():
			return "", message.Item{}, ctx.Err()
		}
	}
}

// EndedError is why a wait for a request's reply was cut short.
type EndedError struct {
	ID      string
	Outcome message.Outcome
	// Mail has no ID if the ending brought none.
	Mail message.Item
}

func (e *EndedError) Error() string { return fmt.Sprintf("request %s ended as %s", e.ID, e.Outcome) }

// CutWait calls cut if one of the agent's requests ends in a way that a read waiting for its
// reply would miss: with no mail, or with mail that another reader has taken. It returns then, or when ctx ends.
func (c *Client) CutWait(ctx context.Context, role, id string, cut context.CancelCauseFunc) {
	outcome, mail, err := c.AwaitEnding(ctx, role, id)
	if err != nil {
		return // the read's own limit still ends the wait
	}
	if mail.ID != "" {
		select {
		case <-time.After(time.Second): // the read's chance to take the mail itself
		case <-ctx.Done():
		}
	}
	cut(&EndedError{id, outcome, mail})
}

// CutWaitAfter is how long a wait lasts before CutWait is worth its cost, which a quick reply never pays.
const CutWaitAfter = 200 * time.Millisecond
