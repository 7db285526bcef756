package mesh

import (
	"context"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// LogRequests gives each of a role's queued requests the copy and the deadline that its asker's log lacks.
// A backup takes the logs before the queues, and without those two a request cannot be cancelled, expire
// or have a receipt. hasLog says which askers still exist. It takes the operator's credential.
func (c *Conn) LogRequests(ctx context.Context, role string, hasLog func(agent string) bool) error {
	feed, logs := Requests(role), map[string]*logged{}
	for after := uint64(0); ; {
		page, err := c.Fetch(ctx, feed, after, 1024, pageBytes)
		if err != nil {
			return err
		}
		for _, r := range page.Records {
			if r.Fault != nil || !hasLog(r.From) {
				continue
			}
			if logs[r.From] == nil {
				if logs[r.From], err = c.loggedBy(ctx, r.From, feed.store, role); err != nil {
					return err
				}
			}
			if err := c.logRequest(ctx, r, feed.store, logs[r.From]); err != nil {
				return err
			}
		}
		if after = page.Last; page.Pending == 0 {
			return nil
		}
	}
}

// logged is the sequences of one role's requests that an asker has a copy of, and a deadline for.
type logged struct{ copies, deadlines Spans }

func (c *Conn) loggedBy(ctx context.Context, asker string, store message.Store, role string) (*logged, error) {
	var l logged
	if err := c.each(ctx, wire.LogStream(asker), query{Seq: 1, Filter: wire.Due(asker)}, func(s stored) {
		var d Deadline
		if wire.Decode(s.data, &d) == nil && d.Role == role {
			l.deadlines.Add(d.Request-1, d.Request)
		}
	}); err != nil {
		return nil, err
	}
	return &l, c.each(ctx, wire.LogStream(asker), query{Seq: 1, Filter: wire.Copy(asker, wire.Token(store))}, func(s stored) {
		seq := copyRecord(s).Seq
		l.copies.Add(seq-1, seq)
	})
}

func (c *Conn) logRequest(ctx context.Context, r Record, store message.Store, has *logged) (err error) {
	if !has.copies.Has(r.Seq) {
		_, err = c.put(ctx, wire.Copy(r.From, wire.Token(store)), logCopy{
			Seq: r.Seq, Kind: message.Anycast, To: r.Role, Time: r.Time.UnixNano(),
			Envelope: wire.Envelope{From: r.From, Text: r.Text, Attachments: r.Attachments, Depth: r.Depth, Expires: r.Expires.Sub(r.Time)},
		})
	}
	if err == nil && !has.deadlines.Has(r.Seq) {
		_, err = c.put(ctx, wire.Due(r.From), Deadline{Role: r.Role, Request: r.Seq, In: r.Expires.Sub(c.Now())})
	}
	return err
}
