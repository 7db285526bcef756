package mail

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// State is how far a sent message has got.
type State string

// The states of mail and of requests. A dead letter is Failed, and so is mail that was forgotten unread.
const (
	Stored    State = "stored"
	Claimed   State = "claimed"
	Read      State = "read"
	Replied   State = "replied"
	Failed    State = "failed"
	Cancelled State = "cancelled"
	Expired   State = "expired"
)

// Receipt is the state of one sent message. It may lag, and never overstates.
type Receipt struct {
	ID    string       `json:"id"`
	Kind  message.Kind `json:"kind"`
	To    string       `json:"to"`
	State State        `json:"state"`
	Since time.Time    `json:"since"`
	// By is the holder that claimed or answered a request.
	By        string   `json:"by,omitempty"`
	Decliners []string `json:"declinedBy,omitempty"`
	// Dead says that a request failed by using up its tries.
	Dead bool `json:"dead,omitempty"`
}

// MaxReceiptIDs fit one record.
const MaxReceiptIDs = 10_000

// ReceiptRecord is what a reader stores in a sender's log.
type ReceiptRecord struct {
	State State    `msgpack:"state"`
	IDs   []string `msgpack:"ids"`
}

// Schema implements wire.Record.
func (ReceiptRecord) Schema() wire.Schema { return wire.ReceiptSchema }

// SendReceipt tells a sender, without waiting, that its mail is Read or Replied.
func (c *Client) SendReceipt(sender string, state State, ids []string) {
	c.store.Async.Edit(func(pending []store.Pending) []store.Pending {
		subject := wire.Receipt(sender, c.store.Agent())
		for _, n := range pending[max(0, len(pending)-8):] {
			if earlier, ok := n.Body.(*ReceiptRecord); ok && n.Subject == subject && earlier.State == state {
				earlier.IDs = append(earlier.IDs, ids...)
				return pending
			}
		}
		return append(pending, store.Pending{Subject: subject, Body: &ReceiptRecord{state, ids}})
	})
}

// Abandon tells the senders of the agent's unread mail that it will never be read.
func (c *Client) Abandon(ctx context.Context, read feed.Spans) error {
	box, unread := feed.Mailbox(c.store.Agent()), map[string][]string{}
	err := c.store.Each(ctx, box.Stream, store.Query{Seq: read.Skip(0) + 1}, func(s store.Message) {
		if !read.Has(s.Seq) {
			unread[s.Publisher()] = append(unread[s.Publisher()], box.Store.ID(s.Seq))
		}
	})
	for sender, ids := range unread {
		for some := range slices.Chunk(ids, MaxReceiptIDs) {
			c.store.Async.Add(wire.Receipt(sender, c.store.Agent()), ReceiptRecord{Failed, some})
		}
	}
	c.store.Async.Send()
	return err
}

// mailStates are in the order in which one replaces another.
var mailStates = []State{Stored, Failed, Read, Replied}

// SentMail is a message whose receipt is wanted, with the time of its send and the place of its copy in the sender's log.
type SentMail struct {
	*Receipt
	Began  time.Time
	CopyAt uint64
}

// precedes reports whether the message was sent before a receipt was stored. If not, the receipt is of an earlier
// message whose id was given again after damage. The order in the log decides where it can, since clocks step.
func (m SentMail) precedes(receipt store.Message) bool {
	return receipt.Seq > m.CopyAt || !receipt.Time.Before(m.Began)
}

// MailReceipts fills in the receipts of mail, which is by id.
func (c *Client) MailReceipts(ctx context.Context, mail map[string]SentMail) error {
	if len(mail) == 0 {
		return nil
	}
	oldest := slices.MinFunc(slices.Collect(maps.Values(mail)), func(a, b SentMail) int { return a.Since.Compare(b.Since) })
	// A quick reader's receipt can be stored ahead of the sender's own copy.
	since := oldest.Since.Add(-c.store.Patience())
	return c.store.Each(ctx, wire.LogStream(c.store.Agent()), store.Query{Since: &since, Filter: wire.Receipt(c.store.Agent(), "*")}, func(s store.Message) {
		var record ReceiptRecord
		if wire.Decode(s.Data, &record) != nil {
			return
		}
		for _, id := range record.IDs {
			if r, ok := mail[id]; ok && r.To == s.Publisher() && r.precedes(s) && slices.Index(mailStates, record.State) > slices.Index(mailStates, r.State) {
				r.State, r.Since = record.State, s.Time
			}
		}
	})
}
