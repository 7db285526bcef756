// Package mail stores a [Draft], tells senders what became of their mail, and keeps a mailbox from filling with read mail.
// Posts and requests are stored through it too. Callers send with mesh.Conn.Send, which comes down to:
//
//	sent, err := sender.Deliver(ctx, wire.Mail(to, from), draft, store.Once(nonce))
package mail

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// Client is safe for concurrent use.
type Client struct {
	store      *store.Conn
	directory  *directory.Client
	feeds      *feed.Client
	servesRoom atomic.Bool
}

// New returns the client of a connection.
func New(conn *store.Conn, dir *directory.Client, feeds *feed.Client) *Client {
	return &Client{store: conn, directory: dir, feeds: feeds}
}

// seal returns what to store for a draft that admitted has passed. The subject
// is sealed in, so nobody can post a copy under another name.
func (c *Client) seal(d Draft, subject string, env wire.Envelope) []byte {
	data := wire.Encode(env)
	if d.Kind != message.Channel || !strings.HasPrefix(d.To, directory.PrivatePrefix) {
		return data
	}
	return c.directory.Cipher(d.To).Seal(nil, nil, data, []byte(subject))
}

// Draft is a message to send.
type Draft struct {
	Kind message.Kind
	// To is an agent, role or channel, by Kind.
	To   string
	Text string
	// Mentions adds to the members whose @name is in a post's text.
	Mentions []string
	// Quiet mail wakes nobody.
	Quiet bool
	// Key makes the send safe to repeat within message.KeyWindow.
	Key string
	// Expires is how long a request waits to be claimed. Zero means message.DefaultExpiry.
	Expires time.Duration
	// Outcome is how a reply ends a request.
	Outcome message.Outcome

	// Attachments come from artifact.Store.Attach.
	Attachments []message.Attachment
	Depth       int
	Cost        *message.Cost

	ReplyTo, Thread string
}

// Sent is what became of a Draft.
type Sent struct {
	ID   string       `json:"id"`
	Kind message.Kind `json:"kind"`
	To   string       `json:"to"`
	// Repeat says that the key was used before, so nothing was stored.
	Repeat bool `json:"repeat,omitempty"`
	// Offline says that the recipient is not running; the mail waits for it.
	Offline bool `json:"offline,omitempty"`
	// Mentioned lists the members that a post mentions, Strangers those named who are not members.
	Mentioned []string `json:"mentioned,omitempty"`
	Strangers []string `json:"strangers,omitempty"`
}

func (c *Client) envelope(d Draft) wire.Envelope {
	return wire.Envelope{
		From: c.store.Agent(), Text: d.Text, Mentions: d.Mentions, ReplyTo: d.ReplyTo, Thread: d.Thread,
		Outcome: d.Outcome, Quiet: d.Quiet, Expires: d.Expires, Attachments: d.Attachments, Depth: d.Depth, Cost: d.Cost,
	}
}

// Append puts a draft on subject and keeps a copy of what the sender cannot read back.
func (c *Client) Append(ctx context.Context, subject string, d Draft, opts ...store.Condition) (Sent, uint64, error) {
	if err := c.holdAttachments(ctx, d, false); errors.Is(err, message.Full) {
		return Sent{}, 0, message.Full.Errorf("%w: the store of their owner is at %w", errCannotHold, c.store.ExplainCap(ctx, wire.FileStream(c.store.Agent()), err))
	} else if err != nil {
		return Sent{}, 0, err
	}
	env, began := c.envelope(d), c.store.Now()
	ack, err := c.store.PutBytes(ctx, subject, c.seal(d, subject, env), opts...)
	if err == nil && ack.Duplicate && d.Key != "" || err != nil && !errors.Is(err, message.Unreachable) {
		_ = c.holdAttachments(ctx, d, true) // a hold that is left only keeps an artifact longer
	}
	if errors.Is(err, message.Unreachable) {
		err = fmt.Errorf("%w. The message may not be stored; a send with a key is safe to repeat", err)
	}
	if err != nil {
		// A role's queue has the same cap as a mailbox, and posts are never refused.
		return Sent{}, 0, c.store.ExplainCap(ctx, wire.MailStream(d.To), err)
	}
	store := message.StoreOf(ack.Stream)
	sent := Sent{ID: store.ID(ack.Sequence), Kind: d.Kind, To: d.To, Repeat: ack.Duplicate && d.Key != ""}
	c.store.Log.Debug("stored", "id", sent.ID, "kind", d.Kind, "to", d.To, "bytes", len(d.Text))
	if d.Kind != message.Channel && (d.Kind != message.DM || d.To != c.store.Agent()) {
		c.feeds.KeepCopy(store, feed.Copy{Seq: ack.Sequence, Kind: d.Kind, To: d.To, Envelope: env, Time: began.UnixNano()})
	}
	return sent, ack.Sequence, nil
}

// Deliver is Append to a mailbox. If that is full, read mail makes way.
func (c *Client) Deliver(ctx context.Context, subject string, d Draft, opts ...store.Condition) (Sent, error) {
	absent := c.store.Signals.Probe(wire.Here(d.To))
	sent, _, err := c.Append(ctx, subject, d, opts...)
	for more := true; more && recipientFull(err); {
		var roomErr error
		if more, roomErr = c.freeRoom(ctx, d.To); roomErr != nil {
			err = roomErr
			break
		}
		// Tried even if nothing was left to remove: another sender may just have removed it.
		sent, _, err = c.Append(ctx, subject, d, opts...)
	}
	sent.Offline = absent() && d.To != c.store.Agent()
	return sent, WhenFull(err, "the mailbox of "+d.To)
}

var errCannotHold = errors.New("the attached artifacts cannot be kept for the message")

func recipientFull(err error) bool {
	return errors.Is(err, message.Full) && !errors.Is(err, errCannotHold)
}

// WhenFull names the mailbox or queue, and its limit, in a refusal for want of room. Other errors pass.
func WhenFull(err error, what string) error {
	if !recipientFull(err) {
		return err
	}
	limit := "its limit of unread messages"
	if bytes, ok := errors.AsType[store.ByteLimit](err); ok {
		limit = bytes.Error()
	} else if strings.Contains(err.Error(), "per subject") {
		limit = "its limit of unread messages from one sender, which is half the whole"
	}
	return message.Full.Errorf("%s is full: it is at %s. Nothing was stored; send again once some are read", what, limit)
}
