package mesh

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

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

// maxReceiptIDs fit one record.
const maxReceiptIDs = 10_000

type receiptNote struct {
	State State    `msgpack:"state"`
	IDs   []string `msgpack:"ids"`
}

// Receipt tells a sender, without waiting, that its mail is Read or Replied.
func (c *Conn) Receipt(sender string, state State, ids []string) {
	c.addNote(func() {
		subject := wire.Receipt(sender, c.Agent())
		for _, n := range c.notes.waiting[max(0, len(c.notes.waiting)-8):] {
			if earlier, ok := n.body.(*receiptNote); ok && n.subject == subject && earlier.State == state {
				earlier.IDs = append(earlier.IDs, ids...)
				return
			}
		}
		c.notes.waiting = append(c.notes.waiting, note{subject, &receiptNote{state, ids}})
	})
}

// Abandon tells the senders of the agent's unread mail that it will never be read.
func (c *Conn) Abandon(ctx context.Context, read Spans) error {
	box, unread := Mailbox(c.Agent()), map[string][]string{}
	err := c.each(ctx, box.stream, query{Seq: read.Skip(0) + 1}, func(s stored) {
		if !read.Has(s.seq) {
			unread[s.publisher()] = append(unread[s.publisher()], box.store.ID(s.seq))
		}
	})
	for sender, ids := range unread {
		for some := range slices.Chunk(ids, maxReceiptIDs) {
			c.note(wire.Receipt(sender, c.Agent()), receiptNote{Failed, some})
		}
	}
	c.writeNotes()
	return err
}

// Receipts returns the state of the messages with the given ids, or of the
// agent's latest mail and requests if there are none.
func (c *Conn) Receipts(ctx context.Context, ids []string) ([]Receipt, error) {
	sent, err := c.sentRecords(ctx, ids)
	if err != nil {
		return nil, err
	}
	receipts := make([]Receipt, len(sent))
	mail := map[string]sentMail{}
	for i, r := range sent {
		receipts[i] = Receipt{ID: r.ID, Kind: r.Kind, To: r.To + r.Role + r.Channel, State: Stored, Since: r.Time}
		switch r.Kind {
		case message.DM:
			mail[r.ID] = sentMail{&receipts[i], r.Time, r.At}
		case message.Anycast:
			if err := c.requestReceipt(ctx, r, &receipts[i]); err != nil {
				return nil, err
			}
		case message.Channel:
		}
	}
	return receipts, c.mailReceipts(ctx, mail)
}

func (c *Conn) sentRecords(ctx context.Context, ids []string) ([]Record, error) {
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
	found := map[message.Store]map[uint64]Record{}
	sent := make([]Record, len(refs))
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
		if r.From != c.Agent() {
			return nil, message.Invalid.Errorf("%s was sent by %s; receipts are for what %s sent", r.ID, r.From, c.Agent())
		}
		if sent[i] = r; r.Kind == message.DM && r.To == "" {
			sent[i].To, sent[i].At = c.Agent(), math.MaxUint64 // it has no copy in the log
		}
	}
	return sent, nil
}

func (c *Conn) latestSent(ctx context.Context, n int) ([]Record, error) {
	var sent []Record
	err := c.Back(ctx, Copies(c.Agent()), time.Time{}, func(r Record) bool {
		if r.From == c.Agent() && !slices.ContainsFunc(sent, func(s Record) bool { return s.ID == r.ID }) {
			sent = append(sent, r)
		}
		return len(sent) < n
	})
	slices.Reverse(sent)
	return sent, err
}

// mailStates are in the order in which one replaces another.
var mailStates = []State{Stored, Failed, Read, Replied}

// sentMail is a message whose receipt is wanted, with the time of its send and the place of its copy in the sender's log.
type sentMail struct {
	*Receipt
	began  time.Time
	copyAt uint64
}

// precedes reports whether the message was sent before a receipt was stored. If not, the receipt is of an earlier
// message whose id was given again after damage. The order in the log decides where it can, since clocks step.
func (m sentMail) precedes(receipt stored) bool {
	return receipt.seq > m.copyAt || !receipt.time.Before(m.began)
}

func (c *Conn) mailReceipts(ctx context.Context, mail map[string]sentMail) error {
	if len(mail) == 0 {
		return nil
	}
	oldest := slices.MinFunc(slices.Collect(maps.Values(mail)), func(a, b sentMail) int { return a.Since.Compare(b.Since) })
	// A quick reader's receipt can be stored ahead of the sender's own copy.
	since := oldest.Since.Add(-patience)
	return c.each(ctx, wire.LogStream(c.Agent()), query{Since: &since, Filter: wire.Receipt(c.Agent(), "*")}, func(s stored) {
		var note receiptNote
		if wire.Decode(s.data, &note) != nil {
			return
		}
		for _, id := range note.IDs {
			if r, ok := mail[id]; ok && r.To == s.publisher() && r.precedes(s) && slices.Index(mailStates, note.State) > slices.Index(mailStates, r.State) {
				r.State, r.Since = note.State, s.time
			}
		}
	})
}

var endStates = map[message.Outcome]State{
	message.Done: Replied, message.Failed: Failed, message.Dead: Failed, message.Cancelled: Cancelled, message.Expired: Expired,
}

// state is how far a request has got, which is Expired before anyone has recorded that.
func (s standing) state(now, expires time.Time) State {
	switch {
	case s.end != "":
		return endStates[s.end]
	case s.claimed(now):
		return Claimed
	case now.After(expires):
		return Expired
	}
	return Stored
}

func (c *Conn) requestReceipt(ctx context.Context, sent Record, r *Receipt) error {
	s, err := c.standing(ctx, request{sent.Role, sent.From, sent.Seq})
	r.State, r.Decliners, r.Dead = s.state(c.Now(), sent.Expires), s.decliners, s.end == message.Dead
	switch {
	case s.end != "":
		r.Since = s.endAt
		if s.end == message.Done || s.end == message.Failed {
			r.By = s.endBy
		}
	case r.State == Claimed:
		r.Since, r.By = time.UnixMilli(s.Since).UTC(), s.by
	case r.State == Expired:
		r.Since = sent.Expires
	}
	return err
}
