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

// Deadline is when one of the agent's requests expires. The asker watches its
// own, since a role may have no holder running.
type Deadline struct {
	Role    string        `msgpack:"role"`
	Request uint64        `msgpack:"request"`
	In      time.Duration `msgpack:"in"`
	// Seq is the deadline's place in the agent's log, and At is when it falls.
	Seq uint64    `msgpack:"-"`
	At  time.Time `msgpack:"-"`
}

func (c *Conn) ask(ctx context.Context, d Draft, nonce string) (Sent, error) {
	d.Expires = cmp.Or(d.Expires, message.DefaultExpiry)
	sent, seq, err := c.store(ctx, wire.Ask(d.To, c.Agent()), d, jetstream.WithMsgID(nonce))
	if err != nil {
		return Sent{}, whenFull(err, "the queue of role "+d.To)
	}
	c.writeNotes() // cancelling needs the copy, even after a crash
	if _, err := c.put(ctx, wire.Due(c.Agent()), Deadline{Role: d.To, Request: seq, In: d.Expires}); err != nil {
		// The request is stored, and a holder that finds it expired tells the asker too.
		c.opts.Log.Warn("a request's deadline was not stored", "id", sent.ID, "err", err)
	}
	return sent, nil
}

// Deadlines returns the deadlines after a place in the agent's log.
func (c *Conn) Deadlines(ctx context.Context, after uint64) ([]Deadline, error) {
	var all []Deadline
	err := c.each(ctx, wire.LogStream(c.Agent()), query{Seq: after + 1, Filter: wire.Due(c.Agent())}, func(s stored) {
		var d Deadline
		if wire.Decode(s.data, &d) == nil {
			d.Seq, d.At = s.seq, s.time.Add(d.In)
			all = append(all, d)
		}
	})
	return all, err
}

// Expire ends a request whose deadline has passed, and mails the agent about
// it. It reports false if a holder is still at work on it.
func (c *Conn) Expire(ctx context.Context, d Deadline) (bool, error) {
	r := request{d.Role, c.Agent(), d.Request}
	s, err := c.standing(ctx, r)
	if err != nil || s.end != "" || s.claimed(c.Now()) {
		return s.end != "", err
	}
	if _, err = c.tellAsker(ctx, r, expiryNotice(r), rand.Text()); errors.Is(err, message.Conflict) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	return true, c.withdraw(ctx, r, message.Expired)
}

func expiryNotice(r request) Draft {
	return Draft{Outcome: message.Expired, Text: fmt.Sprintf("Request %s expired before a holder of role %s answered it.", r.id(), r.role)}
}

// tellAsker stores the one mail that ends a request. A second fails with message.Conflict.
func (c *Conn) tellAsker(ctx context.Context, r request, d Draft, nonce string) (Sent, error) {
	d.Kind, d.To, d.replyTo, d.thread = message.DM, r.asker, r.id(), r.id()
	token := wire.Token(r.seq)
	return c.mail(ctx, wire.Answer(r.asker, r.role, token, c.Agent()), d, jetstream.WithMsgID(nonce),
		jetstream.WithExpectLastSequenceForSubject(0, wire.Answer(r.asker, r.role, token, "*")))
}

func (c *Conn) withdraw(ctx context.Context, r request, how message.Outcome) error {
	_, err := c.put(ctx, wire.Withdrawal(r.role, wire.Token(r.seq), c.Agent()), word{Says: how})
	c.nudge(r.role)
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
	s, err := c.standing(ctx, r)
	switch {
	case err != nil || s.end == message.Cancelled:
		return "", err
	case s.end != "":
		return "", s.over(r)
	}
	if err := c.withdraw(ctx, r, message.Cancelled); err != nil {
		return "", err
	}
	// Looked up again: a claim made before the withdrawal was stored must hear of it.
	if s, err = c.standing(ctx, r); err != nil || s.Says != held {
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
	open, err := c.openRequests(ctx, role)
	if err != nil {
		return nil, nil, err
	}
	// Newest first, so that a holder who is freed finds nothing to start on.
	for _, it := range slices.Backward(open) {
		claimant, err := c.Cancel(ctx, it)
		if errors.Is(err, message.Conflict) {
			continue // answered in the meantime
		} else if err != nil {
			return ids, told, err
		}
		if ids = append(ids, it.ID); claimant != "" {
			told = append(told, claimant)
		}
	}
	return ids, told, nil
}

// openRequests returns the agent's requests to a role that have not ended, without their text.
func (c *Conn) openRequests(ctx context.Context, role string) ([]message.Item, error) {
	if err := c.Require(ctx, message.Anycast, role); err != nil {
		return nil, err
	}
	deadlines, err := c.Deadlines(ctx, 0)
	if err != nil {
		return nil, err
	}
	var reqs []request
	seen := map[uint64]bool{}
	for _, d := range deadlines {
		if d.Role == role && !seen[d.Request] {
			seen[d.Request], reqs = true, append(reqs, request{role, c.Agent(), d.Request})
		}
	}
	all, err := c.standings(ctx, reqs...)
	var open []message.Item
	for i, r := range reqs {
		if all[i].end == "" {
			open = append(open, message.Item{ID: r.id(), Kind: message.Anycast, From: r.asker, Role: role})
		}
	}
	return open, err
}

// Ending returns how one of the agent's requests has ended, if it has, and the mail that said so, read or not.
func (c *Conn) Ending(ctx context.Context, role, id string) (message.Outcome, message.Item, error) {
	r, err := requestOf(message.Item{ID: id, Role: role, From: c.Agent()})
	if err != nil {
		return "", message.Item{}, err
	}
	// The standing is read first: the mail is stored before it changes.
	s, err := c.standing(ctx, r)
	if err != nil {
		return "", message.Item{}, err
	}
	mailbox := Mailbox(c.Agent())
	mail, err := c.last(ctx, mailbox.stream, wire.Answer(c.Agent(), role, wire.Token(r.seq), "*"))
	if mail.seq == 0 {
		return s.end, message.Item{}, err
	}
	answer := c.record(mailbox, mail)
	return cmp.Or(answer.Outcome, message.Failed), answer.Item, answer.Fault
}
