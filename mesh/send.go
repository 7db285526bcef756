package mesh

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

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

	replyTo, thread string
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

// Send returns once the broker has the message on disk.
func (c *Conn) Send(ctx context.Context, d Draft) (Sent, error) {
	return c.once(ctx, d, func(nonce string) (Sent, error) { return c.send(ctx, d, nonce) })
}

// Reply answers a message where it came from, in its thread. d's Kind and To are ignored.
func (c *Conn) Reply(ctx context.Context, to message.Item, d Draft) (Sent, error) {
	d.replyTo, d.thread = to.MessageID(), cmp.Or(to.Thread, to.MessageID())
	d.Kind, d.To = message.DM, to.From
	if to.Kind == message.Anycast {
		return c.once(ctx, d, func(nonce string) (Sent, error) { return c.answer(ctx, to, d, nonce) })
	}
	if d.Outcome != "" && d.Outcome != message.Done {
		return Sent{}, message.Invalid.Errorf("outcome %q is only for an anycast request, and %s is not one", d.Outcome, d.replyTo)
	}
	d.Outcome = ""
	switch {
	case to.Kind == message.Channel:
		d.Kind, d.To = message.Channel, to.Channel
		if !d.Quiet && to.From != c.Agent() {
			d.Mentions = []string{to.From}
		}
	case to.From == c.Agent() && to.To != "":
		d.To = to.To
	}
	return c.Send(ctx, d)
}

// once runs send under a nonce by which the broker drops a repeat. The broker
// does so per stream, so a key is also looked up in the agent's log.
func (c *Conn) once(ctx context.Context, d Draft, send func(nonce string) (Sent, error)) (Sent, error) {
	if err := message.CheckText(d.Text); err != nil {
		return Sent{}, err
	}
	if d.Key == "" {
		return send(rand.Text())
	}
	// Keyed with a secret, or another member could use the nonce first and have the message dropped.
	mac := hmac.New(sha256.New, []byte(c.opts.Seed))
	mac.Write([]byte(d.Key))
	nonce := hex.EncodeToString(mac.Sum(nil)[:16])
	subject := wire.Key(c.Agent(), nonce)
	s, err := c.last(ctx, wire.LogStream(c.Agent()), subject)
	if err != nil {
		return Sent{}, err
	}
	if s.seq != 0 && c.Now().Sub(s.time) < message.KeyWindow {
		var used keyUse
		if err := wire.Decode(s.data, &used); err != nil || !c.lost(ctx, used) {
			return Sent{ID: used.ID, Kind: used.Kind, To: used.To, Repeat: true}, err
		}
		nonce += used.ID
	}
	sent, err := send(nonce)
	if err == nil {
		c.note(subject, keyUse{sent.ID, sent.Kind, sent.To})
		_ = c.storeNotes(ctx) // if that fails, the broker still knows the nonce
	}
	return sent, err
}

// lost reports whether mail that was sent under a key is known to be gone unread. Sending it again is then no repeat.
func (c *Conn) lost(ctx context.Context, used keyUse) bool {
	if used.Kind != message.DM {
		return false
	}
	receipts, err := c.Receipts(ctx, []string{used.ID})
	return err == nil && receipts[0].State == Failed
}

type keyUse struct {
	ID   string       `msgpack:"id"`
	Kind message.Kind `msgpack:"kind"`
	To   string       `msgpack:"to"`
}

func (c *Conn) send(ctx context.Context, d Draft, nonce string) (Sent, error) {
	if err := c.Require(ctx, d.Kind, d.To); err != nil {
		return Sent{}, err
	}
	switch d.Kind {
	case message.Channel:
		return c.post(ctx, d, nonce)
	case message.Anycast:
		return c.ask(ctx, d, nonce)
	default:
		sent, err := c.mail(ctx, wire.Mail(d.To, c.Agent()), d, jetstream.WithMsgID(nonce))
		if err == nil && d.replyTo != "" {
			c.Receipt(d.To, Replied, []string{d.replyTo})
		}
		return sent, err
	}
}

func (c *Conn) envelope(d Draft) wire.Envelope {
	return wire.Envelope{
		From: c.Agent(), Text: d.Text, Mentions: d.Mentions, ReplyTo: d.replyTo, Thread: d.thread,
		Outcome: d.Outcome, Quiet: d.Quiet, Expires: d.Expires, Attachments: d.Attachments, Depth: d.Depth, Cost: d.Cost,
	}
}

// store puts a draft on subject and keeps a copy of what the sender cannot read back.
func (c *Conn) store(ctx context.Context, subject string, d Draft, opts ...jetstream.PublishOpt) (Sent, uint64, error) {
	if err := c.hold(ctx, d, false); errors.Is(err, message.Full) {
		return Sent{}, 0, message.Full.Errorf("%w: the store of their owner is at %w", errCannotHold, c.nameCap(ctx, wire.FileStream(c.Agent()), err))
	} else if err != nil {
		return Sent{}, 0, err
	}
	env, began := c.envelope(d), c.Now()
	ack, err := c.putBytes(ctx, subject, c.seal(d, subject, env), opts...)
	if err == nil && ack.Duplicate && d.Key != "" || err != nil && !errors.Is(err, message.Unreachable) {
		_ = c.hold(ctx, d, true) // a hold that is left only keeps an artifact longer
	}
	if errors.Is(err, message.Unreachable) {
		err = fmt.Errorf("%w. The message may not be stored; a send with a key is safe to repeat", err)
	}
	if err != nil {
		// A role's queue has the same cap as a mailbox, and posts are never refused.
		return Sent{}, 0, c.nameCap(ctx, wire.MailStream(d.To), err)
	}
	store := message.StoreOf(ack.Stream)
	sent := Sent{ID: store.ID(ack.Sequence), Kind: d.Kind, To: d.To, Repeat: ack.Duplicate && d.Key != ""}
	c.opts.Log.Debug("stored", "id", sent.ID, "kind", d.Kind, "to", d.To, "bytes", len(d.Text))
	if d.Kind != message.Channel && (d.Kind != message.DM || d.To != c.Agent()) {
		c.keepCopy(store, logCopy{Seq: ack.Sequence, Kind: d.Kind, To: d.To, Envelope: env, Time: began.UnixNano()})
	}
	return sent, ack.Sequence, nil
}

func (c *Conn) mail(ctx context.Context, subject string, d Draft, opts ...jetstream.PublishOpt) (Sent, error) {
	absent := c.absent.probe(c.nc, wire.Here(d.To))
	sent, _, err := c.store(ctx, subject, d, opts...)
	for more := true; more && recipientFull(err); {
		var roomErr error
		if more, roomErr = c.freeRoom(ctx, d.To); roomErr != nil {
			err = roomErr
			break
		}
		// Tried even if nothing was left to remove: another sender may just have removed it.
		sent, _, err = c.store(ctx, subject, d, opts...)
	}
	sent.Offline = absent() && d.To != c.Agent()
	return sent, whenFull(err, "the mailbox of "+d.To)
}

var errCannotHold = errors.New("the attached artifacts cannot be kept for the message")

func recipientFull(err error) bool {
	return errors.Is(err, message.Full) && !errors.Is(err, errCannotHold)
}

func whenFull(err error, what string) error {
	if !recipientFull(err) {
		return err
	}
	limit := "its limit of unread messages"
	if bytes, ok := errors.AsType[byteLimit](err); ok {
		limit = bytes.Error()
	} else if strings.Contains(err.Error(), "per subject") {
		limit = "its limit of unread messages from one sender, which is half the whole"
	}
	return message.Full.Errorf("%s is full: it is at %s. Nothing was stored; send again once some are read", what, limit)
}
