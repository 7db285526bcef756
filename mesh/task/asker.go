package task

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
)

// Ask stores a request, and its deadline in the asker's log.
func (c *Client) Ask(ctx context.Context, d mail.Draft, nonce string) (mail.Sent, error) {
	d.Expires = cmp.Or(d.Expires, message.DefaultExpiry)
	if c.directory.Card().Settled == 0 {
		c.recordSettled(ctx, c.store.Now().Add(-time.Second)) // our idea of the broker's clock may be a little ahead
	}
	sent, seq, err := c.mail.Append(ctx, wire.Ask(d.To, c.store.Agent()), d, store.Once(nonce))
	if err != nil {
		return mail.Sent{}, mail.WhenFull(err, "the queue of role "+d.To)
	}
	c.store.Async.Send() // cancelling needs the copy, even after a crash
	if _, err := c.store.Put(ctx, wire.Due(c.store.Agent()), Deadline{Role: d.To, Request: seq, In: d.Expires}); err != nil {
		// The request is stored, and a holder that finds it expired tells the asker too.
		c.store.Log.Warn("a request's deadline was not stored", "id", sent.ID, "err", err)
	}
	if err := c.mail.PutHolds(ctx, d.Attachments, "", mail.Hold{Until: d.Expires, Role: d.To, Request: seq}); err != nil {
		c.store.Log.Warn("a request's attachments are kept by its deadline alone", "id", sent.ID, "err", err)
	}
	return sent, nil
}

// tellAsker stores the one mail that ends a request. A second fails with message.Conflict.
func (c *Client) tellAsker(ctx context.Context, r Ref, d mail.Draft, nonce string) (mail.Sent, error) {
	d.Kind, d.To, d.ReplyTo, d.Thread = message.DM, r.Asker, r.id(), r.id()
	return c.mail.Deliver(ctx, wire.Answer(r.Asker, r.Role, wire.Token(r.Seq), c.store.Agent()), d, store.Once(nonce),
		store.IfRevisionOf(r.answers(), 0))
}

func (c *Client) withdraw(ctx context.Context, r Ref, how ClaimRecord) error {
	_, err := c.store.Put(ctx, wire.Withdrawal(r.Role, wire.Token(r.Seq), c.store.Agent()), how)
	c.nudge(r.Role)
	_ = c.store.Signals.Send(r.withdrawn(), "", nil) // a wait looks again after a while anyway
	return err
}

// Cancel withdraws one of the agent's requests, and returns the claimant that it told, if any.
func (c *Client) Cancel(ctx context.Context, it message.Item) (claimant string, err error) {
	if it.Kind != message.Anycast || it.From != c.store.Agent() {
		return "", message.Invalid.Errorf("%s is not an anycast request that %s sent; only those can be cancelled", it.ID, c.store.Agent())
	}
	r, err := requestOf(it)
	if err != nil {
		return "", err
	}
	s, err := c.settledStatus(ctx, r)
	switch {
	case err != nil || s.End == message.Cancelled:
		return "", err
	case s.End != "":
		return "", s.over(r)
	}
	c.recordSettled(ctx, c.store.Now())
	return c.cancel(ctx, r)
}

// CancelSent is Cancel for a request whose deadline is known. One that has passed it unclaimed has expired instead.
func (c *Client) CancelSent(ctx context.Context, sent feed.Record) (claimant string, err error) {
	if sent.Kind == message.Anycast && sent.From == c.store.Agent() && c.store.Now().After(sent.Expires) {
		c.recordSettled(ctx, c.store.Now())
		if _, err := c.Expire(ctx, Deadline{Role: sent.Role, Request: sent.Seq, At: sent.Expires, In: sent.Expires.Sub(sent.Time)}); err != nil {
			return "", err
		}
	}
	return c.Cancel(ctx, sent.Item)
}

// CancelFor cancels an open request on behalf of its asker, whom c acts as, and mails the asker that it did.
func (c *Client) CancelFor(ctx context.Context, open feed.Record) error {
	r := Ref{open.Role, c.store.Agent(), open.Seq}
	s, err := c.settledStatus(ctx, r)
	switch {
	case err != nil || s.End == message.Cancelled:
		return err
	case s.End != "":
		return s.over(r)
	case s.State(c.store.Now(), open.Expires) == mail.Expired:
		return Status{End: message.Expired}.over(r)
	}
	notice := mail.Draft{Outcome: message.Cancelled, Text: fmt.Sprintf("Request %s to role %s was discarded on the web page. It will get no reply.", r.id(), r.Role)}
	if _, err := c.tellAsker(ctx, r, notice, rand.Text()); errors.Is(err, message.Conflict) {
		return message.Conflict.Errorf("request %s has just ended, so nothing was done", r.id())
	} else if err != nil && !errors.Is(err, message.Full) { // a full mailbox must not keep a request open
		return err
	}
	c.recordSettled(ctx, open.Time)
	_, err = c.cancel(ctx, r)
	return err
}

func (c *Client) cancel(ctx context.Context, r Ref) (claimant string, err error) {
	if err := c.withdraw(ctx, r, ClaimRecord{Outcome: message.Cancelled}); err != nil {
		return "", err
	}
	// Looked up again: a claim or an answer may have come before the withdrawal was stored.
	s, err := c.status(ctx, r)
	switch {
	case err == nil && s.End != "" && s.End != message.Cancelled:
		return "", s.over(r)
	case err != nil || s.Outcome != Held:
		return "", err
	}
	notice := mail.Draft{
		Kind: message.DM, To: s.by, Outcome: message.Cancelled, ReplyTo: r.id(), Thread: r.id(),
		Text: fmt.Sprintf("Request %s is cancelled. Stop work on it; it needs no reply.", r.id()),
	}
	if _, err := c.mail.Deliver(ctx, wire.Mail(s.by, c.store.Agent()), notice, store.Once(rand.Text())); err != nil {
		return "", fmt.Errorf("request %s is cancelled, but %s was not told: %w", r.id(), s.by, err)
	}
	return s.by, nil
}

// CancelAll withdraws the agent's open requests to a role, and returns their ids and the claimants that it told.
func (c *Client) CancelAll(ctx context.Context, role string) (ids, told []string, err error) {
	open, ended, err := c.openRequests(ctx, role)
	if err != nil {
		return nil, nil, err
	}
	if len(open) > 0 {
		c.recordSettled(ctx, c.store.Now())
	}
	// Newest first, so that a holder who is freed finds nothing to start on.
	seen := map[Ref]bool{} // a send that was repeated under its key leaves a second deadline
	for i, r := range slices.Backward(c.requestsOf(open)) {
		if ended.Add(open[i].After, open[i].Seq); seen[r] {
			continue
		}
		seen[r] = true
		claimant, err := c.cancel(ctx, r)
		if errors.Is(err, message.Conflict) {
			continue // answered in the meantime
		} else if err != nil {
			return ids, told, err
		}
		if ids = append(ids, r.id()); claimant != "" {
			told = append(told, claimant)
		}
	}
	if err := c.settleDeadlines(ctx, ended); err != nil {
		c.store.Log.Debug("the cancelled requests will be read again", "err", err)
	}
	return ids, told, nil
}
