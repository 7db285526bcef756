package task

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/meshmail/meshmail/mesh/mail"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// LogRequests gives each of a role's queued requests the copy and the deadline that its asker's log lacks.
// A backup takes the logs before the queues, and without those two a request cannot be cancelled, expire
// or have a receipt. hasLog says which askers still exist. It takes the operator's credential.
func (c *Client) LogRequests(ctx context.Context, role string, hasLog func(agent string) bool) error {
	source, logs := feed.Requests(role), map[string]*logged{}
	for after := uint64(0); ; {
		page, err := c.feeds.Fetch(ctx, source, after, 1024, store.PageBytes)
		if err != nil {
			return err
		}
		for _, r := range page.Records {
			if r.Fault != nil || !hasLog(r.From) {
				continue
			}
			if logs[r.From] == nil {
				if logs[r.From], err = c.loggedBy(ctx, r.From, source.Store, role); err != nil {
					return err
				}
			}
			if err := c.logRequest(ctx, r, source.Store, logs[r.From]); err != nil {
				return err
			}
		}
		if after = page.Last; page.Pending == 0 {
			return nil
		}
	}
}

// logged is the sequences of one role's requests that an asker has a copy of, and a deadline for.
type logged struct{ copies, deadlines feed.Spans }

func (c *Client) loggedBy(ctx context.Context, asker string, origin message.Store, role string) (*logged, error) {
	var l logged
	if err := c.store.Each(ctx, wire.LogStream(asker), store.Query{Seq: 1, Filter: wire.Due(asker)}, func(s store.Message) {
		var d Deadline
		if wire.Decode(s.Data, &d) == nil && d.Role == role {
			l.deadlines.Add(d.Request-1, d.Request)
		}
	}); err != nil {
		return nil, err
	}
	return &l, c.store.Each(ctx, wire.LogStream(asker), store.Query{Seq: 1, Filter: wire.Copy(asker, wire.Token(origin))}, func(s store.Message) {
		seq := feed.CopyRecord(s).Seq
		l.copies.Add(seq-1, seq)
	})
}

func (c *Client) logRequest(ctx context.Context, r feed.Record, store message.Store, has *logged) (err error) {
	if !has.copies.Has(r.Seq) {
		_, err = c.store.Put(ctx, wire.Copy(r.From, wire.Token(store)), feed.Copy{
			Seq: r.Seq, Kind: message.Anycast, To: r.Role, Time: r.Time.UnixNano(),
			Envelope: wire.Envelope{From: r.From, Text: r.Text, Attachments: r.Attachments, Depth: r.Depth, Expires: r.Expires.Sub(r.Time)},
		})
	}
	if err == nil && !has.deadlines.Has(r.Seq) {
		_, err = c.store.Put(ctx, wire.Due(r.From), Deadline{Role: r.Role, Request: r.Seq, In: r.Expires.Sub(c.store.Now())})
	}
	return err
}

// FailLost ends one of the agent's requests that its queue has lost. It reports false if that has its answer.
func (c *Client) FailLost(ctx context.Context, r Ref) (bool, error) {
	notice := mail.Draft{Outcome: message.Failed, Text: fmt.Sprintf("Request %s to role %s was lost when storage was damaged. Ask again if it is still needed.", r.id(), r.Role)}
	if _, err := c.tellAsker(ctx, r, notice, rand.Text()); errors.Is(err, message.Conflict) {
		return false, nil
	} else if err != nil {
		c.store.Log.Warn("an asker was not told of a lost request", "id", r.id(), "err", err) // its receipt still says so
	}
	return true, c.withdraw(ctx, r, ClaimRecord{Outcome: message.Failed})
}
