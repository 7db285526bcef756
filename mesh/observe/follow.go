package observe

import (
	"context"
	"errors"
	"time"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/message"
)

// Event is what Follow reports: a message, or else that it is Following or has Missed some.
type Event struct {
	Message   *message.Item `json:"message,omitempty"`
	Following bool          `json:"following,omitempty"`
	Missed    bool          `json:"missed,omitempty"`
}

// Follow reports each message as it is stored, until ctx ends or report fails. It does not count as being online.
func (o *Observer) Follow(ctx context.Context, f Filter, report func(Event) error) error {
	mailbox, roles := "*", []string{"*"}
	if !o.All {
		mailbox, roles = o.Agent(), o.Store.Roles()
	}
	tap, err := o.Feeds.Follow(ctx, mailbox, roles)
	if err != nil {
		return err
	}
	defer tap.Close()
	for err = report(Event{Following: true}); err == nil; {
		var r feed.Record
		switch r, err = tap.Next(ctx); {
		case errors.Is(err, message.NotFound) && r.Kind == message.Anycast:
			if r.Item, err = o.answered(ctx, r.Item); err != nil {
				err = report(Event{Missed: true})
			} else if f.Match(r.Item) {
				err = report(Event{Message: &r.Item})
			}
		case errors.Is(err, feed.ErrMissed), errors.Is(err, message.Unreachable), errors.Is(err, message.NotFound):
			err = report(Event{Missed: true})
		case err == nil && r.Fault == nil && f.Match(r.Item):
			err = report(Event{Message: &r.Item})
		}
	}
	return err
}

// answered finds a request that left its queue before it could be read there. Its asker's copy lags a little.
func (o *Observer) answered(ctx context.Context, it message.Item) (whole message.Item, err error) {
	for range store.Tries(100 * time.Millisecond) {
		if whole, err = o.Whole(ctx, it.From, it.ID); !errors.Is(err, message.NotFound) {
			break
		}
	}
	return whole, err
}
