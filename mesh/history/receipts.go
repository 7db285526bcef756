package history

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
)

// Receipts returns the state of the messages with the given ids, or of the
// agent's latest mail and requests if there are none.
func (c *Client) Receipts(ctx context.Context, ids []string) ([]mail.Receipt, error) {
	sent, err := c.sentRecords(ctx, ids)
	if err != nil {
		return nil, err
	}
	receipts := make([]mail.Receipt, len(sent))
	letter := map[string]mail.SentMail{}
	for i, r := range sent {
		receipts[i] = mail.Receipt{ID: r.ID, Kind: r.Kind, To: r.To + r.Role + r.Channel, State: mail.Stored, Since: r.Time}
		switch r.Kind {
		case message.DM:
			letter[r.ID] = mail.SentMail{Receipt: &receipts[i], Began: r.Time, CopyAt: r.At}
		case message.Anycast:
			if err := c.tasks.RequestReceipt(ctx, r, &receipts[i]); err != nil {
				return nil, err
			}
		case message.Channel:
		}
	}
	return receipts, c.mail.MailReceipts(ctx, letter)
}

func (c *Client) sentRecords(ctx context.Context, ids []string) ([]feed.Record, error) {
	if len(ids) == 0 {
		return c.latestSent(ctx, 20)
	}
	var refs []message.Ref
	wanted := map[message.Store][]uint64{}
	for _, id := range ids {
		ref, err := message.ParseID(id)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(wanted[ref.Store], ref.Seq) {
			refs, wanted[ref.Store] = append(refs, ref), append(wanted[ref.Store], ref.Seq)
		}
	}
	found := map[message.Store]map[uint64]feed.Record{}
	sent := make([]feed.Record, len(refs))
	for i, ref := range refs {
		var err error
		if found[ref.Store] == nil {
			if found[ref.Store], err = c.findCopies(ctx, ref.Store, wanted[ref.Store]); err != nil {
				return nil, err
			}
		}
		r, ok := found[ref.Store][ref.Seq]
		if !ok {
			if r, err = c.Lookup(ctx, ref.ID()); err != nil {
				return nil, err
			}
		}
		if r.From != c.store.Agent() {
			return nil, message.Invalid.Errorf("%s was sent by %s; receipts are for what %s sent", r.ID, r.From, c.store.Agent())
		}
		if sent[i] = r; r.Kind == message.DM && r.To == "" {
			sent[i].To, sent[i].At = c.store.Agent(), math.MaxUint64 // it has no copy in the log
		}
	}
	return sent, nil
}

func (c *Client) latestSent(ctx context.Context, n int) ([]feed.Record, error) {
	var sent []feed.Record
	err := c.feeds.WalkBack(ctx, feed.Copies(c.store.Agent()), time.Time{}, func(r feed.Record) bool {
		if r.From == c.store.Agent() && !slices.ContainsFunc(sent, func(s feed.Record) bool { return s.ID == r.ID }) {
			sent = append(sent, r)
		}
		return len(sent) < n
	})
	slices.Reverse(sent)
	return sent, err
}
