package mail

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// Hold is a request to keep an artifact, or the end of that.
type Hold struct {
	// Reader is whose confirmation ends the hold, or DeadLetterReader. Without one it ends with Until.
	Reader string        `msgpack:"reader,omitempty"`
	Until  time.Duration `msgpack:"until,omitempty"`
	Ended  bool          `msgpack:"ended,omitempty"`
	// Role and Request name the request that carries the artifact. The hold then ends with it, early or late.
	Role    string `msgpack:"-" added:"role"`
	Request uint64 `msgpack:"-" added:"request"`
}

// Schema implements wire.Record.
func (Hold) Schema() wire.Schema { return wire.HoldSchema }

// DeadLetterReader is the Reader of a dead letter's hold. No agent can have that name.
const DeadLetterReader = "@dead"

// HoldKey returns a new Hold for an attachment.
func HoldKey(owner, id string) string { return owner + "." + id + "." + rand.Text() }

// holdAttachments has a draft's attachments kept for its readers, or with ended withdraws that.
func (c *Client) holdAttachments(ctx context.Context, d Draft, ended bool) error {
	hold := Hold{Until: d.Expires, Ended: ended}
	if d.Kind == message.DM {
		hold.Reader = d.To
	}
	return c.PutHolds(ctx, d.Attachments, "", hold)
}

// HoldDead has a dead letter's attachments kept, or with ended withdraws that. The
// holds are apart from the request's own, which a retry uses again.
func (c *Client) HoldDead(ctx context.Context, request uint64, attachments []message.Attachment, ended bool) error {
	return c.PutHolds(ctx, attachments, "_"+wire.Token(request), Hold{Reader: DeadLetterReader, Ended: ended})
}

// PutHolds stores a hold on each attachment, under its key and a suffix.
func (c *Client) PutHolds(ctx context.Context, attachments []message.Attachment, suffix string, hold Hold) error {
	for _, a := range attachments {
		if a.Hold == "" {
			continue
		}
		owner, _, _ := strings.Cut(a.Hold, ".")
		if hold.Reader == DeadLetterReader && c.directory.CheckNotForgotten(ctx, owner) != nil {
			continue // with its artifacts
		}
		if _, err := c.store.Put(ctx, wire.Hold(a.Hold+suffix, c.store.Agent()), hold); err != nil {
			return err
		}
	}
	return nil
}

// ReleaseHolds says that the agent has read the mail that carried attachments. It goes
// out at once, ahead of the read position, so that a crash does not leave them held.
func (c *Client) ReleaseHolds(attachments []message.Attachment) {
	for _, a := range attachments {
		if a.Hold != "" {
			c.store.Async.Add(wire.Hold(a.Hold, c.store.Agent()), Hold{Ended: true})
		}
	}
	if len(attachments) > 0 {
		c.store.Async.Send()
	}
}

// UnreadHolds returns the Hold of each attachment of an agent's unread mail.
// For another agent it takes the operator's credential.
func (c *Client) UnreadHolds(ctx context.Context, agent string) (map[string]bool, error) {
	position, _, err := c.feeds.LoadPosition(ctx, agent)
	if err != nil {
		return nil, err
	}
	box, read, holds := feed.Mailbox(agent), position.Track(feed.MailTrack).Done, map[string]bool{}
	var newer error
	err = c.store.Each(ctx, box.Stream, store.Query{Seq: read.Skip(0) + 1}, func(s store.Message) {
		if read.Has(s.Seq) {
			return
		}
		r := c.feeds.Decode(box, s)
		if errors.Is(r.Fault, feed.ErrNewer) {
			newer = r.Fault
		}
		for _, a := range r.Attachments {
			holds[a.Hold] = true
		}
	})
	return holds, errors.Join(err, newer)
}
