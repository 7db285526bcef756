package inbox

import (
	"cmp"
	"context"
	"errors"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/inbox/internal/machine"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
)

// Ack confirms ids that any reader under this name was shown, in this process
// or an earlier one, and returns those that now stand confirmed. It can be repeated.
func (in *Inbox) Ack(ctx context.Context, ids []string) ([]string, error) {
	acked, err := in.Confirm(ctx, ids)
	if err != nil {
		return nil, err
	}
	return acked, in.Save(ctx)
}

// Confirm is Ack without the Save, which a read that follows would repeat.
func (in *Inbox) Confirm(ctx context.Context, ids []string) ([]string, error) {
	if err := in.Open(ctx); err != nil {
		return nil, err
	}
	if err := in.call(ctx, (*machine.Machine).Verify); err != nil {
		return nil, err
	}
	refs := make([]message.Ref, len(ids))
	for i, id := range ids {
		refs[i], _ = message.ParseID(id) // a malformed id names nothing that was shown
	}
	found, err := in.lookUp(ctx, refs)
	if err != nil {
		return nil, err
	}
	var done machine.Confirmed
	in.do(func(m *machine.Machine) { done = m.Confirm(ids, refs, found) })
	in.opts.Log.Debug("confirmed", "ids", done.IDs)

	receipts := map[string][]string{}
	for _, it := range done.Mail {
		receipts[it.From] = append(receipts[it.From], it.ID)
		in.conn.Mail.ReleaseHolds(it.Attachments)
	}
	for sender, read := range receipts {
		in.conn.Mail.SendReceipt(sender, mail.Read, read)
	}
	in.countRead(done.Mail)
	for _, id := range done.Requests {
		if c := in.claim(id); c != nil && c.Confirm(ctx) != nil {
			c.checkSoon()
		}
	}
	return done.IDs, nil
}

// lookUp returns the messages that may have been shown, and that the buffer has not reached.
func (in *Inbox) lookUp(ctx context.Context, refs []message.Ref) (map[string]feed.Record, error) {
	var missing []string
	in.do(func(m *machine.Machine) { missing = m.Unbuffered(refs) })
	found := map[string]feed.Record{}
	for _, id := range missing {
		r, err := in.conn.History.Lookup(ctx, id)
		if err != nil && !errors.Is(err, message.NotFound) {
			return nil, err
		}
		if r.Kind != message.Anycast || in.mayHold(r.Role) {
			found[id] = r
		}
	}
	return found, nil
}

// Find returns a message to reply to, without its text. One shown lately is
// found even if the mailbox has had to let go of it.
func (in *Inbox) Find(ctx context.Context, id string) (it message.Item, err error) {
	ref, err := message.ParseID(id)
	if err != nil {
		return it, err
	}
	var ok bool
	if in.do(func(m *machine.Machine) { it, ok = m.Recent(ref.ID()) }); ok {
		return it, nil
	}
	r, err := in.conn.History.Lookup(ctx, id)
	if errors.Is(err, message.NotFound) {
		err = cmp.Or(in.conn.Tasks.CheckNotEnded(ctx, ref), err)
	}
	return r.Item, err
}
