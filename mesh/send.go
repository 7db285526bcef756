package mesh

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"

	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
)

// Send returns once the broker has the message on disk.
func (c *Conn) Send(ctx context.Context, d mail.Draft) (mail.Sent, error) {
	return c.once(ctx, d, func(nonce string) (mail.Sent, error) { return c.send(ctx, d, nonce) })
}

// Reply answers a message where it came from, in its thread. d's Kind and To are ignored.
func (c *Conn) Reply(ctx context.Context, to message.Item, d mail.Draft) (mail.Sent, error) {
	d.ReplyTo, d.Thread = to.MessageID(), cmp.Or(to.Thread, to.MessageID())
	d.Kind, d.To = message.DM, to.From
	if to.Kind == message.Anycast {
		return c.once(ctx, d, func(nonce string) (mail.Sent, error) { return c.Tasks.Answer(ctx, to, d, nonce) })
	}
	if d.Outcome != "" && d.Outcome != message.Done {
		return mail.Sent{}, message.Invalid.Errorf("outcome %q is only for an anycast request, and %s is not one", d.Outcome, d.ReplyTo)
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
func (c *Conn) once(ctx context.Context, d mail.Draft, send func(nonce string) (mail.Sent, error)) (mail.Sent, error) {
	if err := message.CheckText(d.Text); err != nil {
		return mail.Sent{}, err
	}
	if d.Key == "" {
		return send(rand.Text())
	}
	// Keyed with a secret, or another member could use the nonce first and have the message dropped.
	mac := hmac.New(sha256.New, []byte(c.Store.Credential().Seed))
	mac.Write([]byte(d.Key))
	nonce := hex.EncodeToString(mac.Sum(nil)[:16])
	subject := wire.Key(c.Agent(), nonce)
	s, err := c.Store.Last(ctx, wire.LogStream(c.Agent()), subject)
	if err != nil {
		return mail.Sent{}, err
	}
	if s.Seq != 0 && c.Now().Sub(s.Time) < message.KeyWindow {
		var used KeyUse
		if err := wire.Decode(s.Data, &used); err != nil || !c.lost(ctx, used) {
			return mail.Sent{ID: used.ID, Kind: used.Kind, To: used.To, Repeat: true}, err
		}
		nonce += used.ID
	}
	sent, err := send(nonce)
	if err == nil {
		c.Store.Async.Add(subject, KeyUse{sent.ID, sent.Kind, sent.To})
		_ = c.Store.Async.Sync(ctx) // if that fails, the broker still knows the nonce
	}
	return sent, err
}

// lost reports whether mail that was sent under a key is known to be gone unread. Sending it again is then no repeat.
func (c *Conn) lost(ctx context.Context, used KeyUse) bool {
	if used.Kind != message.DM {
		return false
	}
	receipts, err := c.History.Receipts(ctx, []string{used.ID})
	return err == nil && receipts[0].State == mail.Failed
}

// KeyUse records what was sent under a key.
type KeyUse struct {
	ID   string       `msgpack:"id"`
	Kind message.Kind `msgpack:"kind"`
	To   string       `msgpack:"to"`
}

// Schema implements wire.Record.
func (KeyUse) Schema() wire.Schema { return wire.KeySchema }

func (c *Conn) send(ctx context.Context, d mail.Draft, nonce string) (mail.Sent, error) {
	if err := c.Directory.Require(ctx, d.Kind, d.To); err != nil {
		return mail.Sent{}, err
	}
	switch d.Kind {
	case message.Channel:
		return c.Channels.Post(ctx, d, nonce)
	case message.Anycast:
		return c.Tasks.Ask(ctx, d, nonce)
	default:
		sent, err := c.Mail.Deliver(ctx, wire.Mail(d.To, c.Agent()), d, store.Once(nonce))
		if err == nil && d.ReplyTo != "" {
			c.Mail.SendReceipt(d.To, mail.Replied, []string{d.ReplyTo})
		}
		return sent, err
	}
}
