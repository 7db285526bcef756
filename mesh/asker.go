package mesh

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

func (c *Conn) ask(ctx context.Context, d Draft, nonce string) (Sent, error) {
	d.Expires = cmp.Or(d.Expires, message.DefaultExpiry)
	if c.Card().Settled == 0 {
		c.noteSettled(ctx, c.Now().Add(-time.Second)) // our idea of the broker's clock may be a little ahead
	}
	sent, seq, err := c.store(ctx, wire.Ask(d.To, c.Agent()), d, jetstream.WithMsgID(nonce))
	if err != nil {
		return Sent{}, whenFull(err, "the queue of role "+d.To)
	}
	c.writeNotes() // cancelling needs the copy, even after a crash
	if _, err := c.put(ctx, wire.Due(c.Agent()), Deadline{Role: d.To, Request: seq, In: d.Expires}); err != nil {
		// The request is stored, and a holder that finds it expired tells the asker too.
		c.opts.Log.Warn("a request's deadline was not stored", "id", sent.ID, "err", err)
	}
	if err := c.putHolds(ctx, d.Attachments, "", holdNote{Until: d.Expires, Role: d.To, Request: seq}); err != nil {
		c.opts.Log.Warn("a request's attachments are kept by its deadline alone", "id", sent.ID, "err", err)
	}
	return sent, nil
}

// tellAsker stores the one mail that ends a request. A second fails with message.Conflict.
func (c *Conn) tellAsker(ctx context.Context, r request, d Draft, nonce string) (Sent, error) {
	d.Kind, d.To, d.replyTo, d.thread = message.DM, r.asker, r.id(), r.id()
	return c.mail(ctx, wire.Answer(r.asker, r.role, wire.Token(r.seq), c.Agent()), d, jetstream.WithMsgID(nonce),
		jetstream.WithExpectLastSequenceForSubject(0, r.answers()))
}

func (c *Conn) withdraw(ctx context.Context, r request, how word) error {
	_, err := c.put(ctx, wire.Withdrawal(r.role, wire.Token(r.seq), c.Agent()), how)
	c.nudge(r.role)
	_ = c.nc.Publish(r.withdrawn(), nil) // a wait looks again after a while anyway
	return err
}

// Cancel withdraws one of the agent's requests, and returns the claimant that it told, if any.
func (c *Conn) Cancel(ctx context.Context, it message.Item) (claimant string, err error) {
	if it.Kind != message.Anycast || it.From != c.Agent() {
		return "", message.Invalid.Errorf("%s is not an anycast request that %s sent; only those can be cancelled", it.ID, c.Agent())
	}
	r, err := requestOf(it)
	if err != nil {
		return "", err
	}
	s, err := c.settledStanding(ctx, r)
	switch {
	case err != nil || s.end == message.Cancelled:
		return "", err
	case s.end != "":
		return "", s.over(r)
	}
	c.noteSettled(ctx, c.Now())
	return c.cancel(ctx, r)
}

// CancelSent is Cancel for a request whose deadline is known. One that has passed it unclaimed has expired instead.
func (c *Conn) CancelSent(ctx context.Context, sent Record) (claimant string, err error) {
	if sent.Kind == message.Anycast && sent.From == c.Agent() && c.Now().After(sent.Expires) {
		c.noteSettled(ctx, c.Now())
		if _, err := c.Expire(ctx, Deadline{Role: sent.Role, Request: sent.Seq, At: sent.Expires, In: sent.Expires.Sub(sent.Time)}); err != nil {
			return "", err
		}
	}
	return c.Cancel(ctx, sent.Item)
}

// CancelFor cancels an open request on behalf of its asker, whom c acts as, and mails the asker that it did.
func (c *Conn) CancelFor(ctx context.Context, open Record) error {
	r := request{open.Role, c.Agent(), open.Seq}
	s, err := c.settledStanding(ctx, r)
	switch {
	case err != nil || s.end == message.Cancelled:
		return err
	case s.end != "":
		return s.over(r)
	case s.state(c.Now(), open.Expires) == Expired:
		return standing{end: message.Expired}.over(r)
	}
	notice := Draft{Outcome: message.Cancelled, Text: fmt.Sprintf("Request %s to role %s was discarded on the web page. It will get no reply.", r.id(), r.role)}
	if _, err := c.tellAsker(ctx, r, notice, rand.Text()); errors.Is(err, message.Conflict) {
		return message.Conflict.Errorf("request %s has just ended, so nothing was done", r.id())
	} else if err != nil && !errors.Is(err, message.Full) { // a full mailbox must not keep a request open
		return err
	}
	c.noteSettled(ctx, open.Time)
	_, err = c.cancel(ctx, r)
	return err
}

func (c *Conn) cancel(ctx context.Context, r request) (claimant string, err error) {
	if err := c.withdraw(ctx, r, word{Says: message.Cancelled}); err != nil {
		return "", err
	}
	// Looked up again: a claim or an answer may have come before the withdrawal was stored.
	s, err := c.standing(ctx, r)
	switch {
	case err == nil && s.end != "" && s.end != message.Cancelled:
		return "", s.over(r)
	case err != nil || s.Says != held:
		return "", err
	}
	notice := Draft{
		Kind: message.DM, To: s.by, Outcome: message.Cancelled, replyTo: r.id(), thread: r.id(),
		Text: fmt.Sprintf("Request %s is cancelled. Stop work on it; it needs no reply.", r.id()),
	}
	if _, err := c.mail(ctx, wire.Mail(s.by, c.Agent()), notice, jetstream.WithMsgID(rand.Text())); err != nil {
		return "", fmt.Errorf("request %s is cancelled, but %s was not told: %w", r.id(), s.by, err)
	}
	return s.by, nil
}

// CancelAll withdraws the agent's open requests to a role, and returns their ids and the claimants that it told.
func (c *Conn) CancelAll(ctx context.Context, role string) (ids, told []string, err error) {
	open, ended, err := c.openRequests(ctx, role)
	if err != nil {
		return nil, nil, err
	}
	if len(open) > 0 {
		c.noteSettled(ctx, c.Now())
	}
	// Newest first, so that a holder who is freed finds nothing to start on.
	seen := map[request]bool{} // a send that was repeated under its key leaves a second deadline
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
		c.opts.Log.Debug("the cancelled requests will be read again", "err", err)
	}
	return ids, told, nil
}
