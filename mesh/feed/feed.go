// Package feed reads stored messages: a mailbox, a channel or a role's queue, each a [Feed]. Reading changes nothing.
// How far an agent has got is its [Position], and a [Watch] tells it when there is more.
//
//	page, err := feeds.Fetch(ctx, feed.Mailbox("bob"), after, 100, 1<<20)
package feed

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// Client is safe for concurrent use.
type Client struct {
	store     *store.Conn
	directory *directory.Client
	// lastCopy is the time of the last copy. The asynchronous log's lock guards it.
	lastCopy int64
}

// New returns the client of a connection.
func New(conn *store.Conn, dir *directory.Client) *Client {
	return &Client{store: conn, directory: dir}
}

// ErrNewer is the fault of a message that a later release of meshmail wrote.
var ErrNewer = wire.ErrNewer

// Feed is a run of messages in broker order: a mailbox, a channel, or the
// mentions of an agent. Reading one changes nothing on the broker.
type Feed struct {
	Stream, Filter string
	// Store is what the ids of its messages share.
	Store message.Store
	kind  message.Kind
	// pointers is set when the feed's messages only name posts.
	pointers bool
}

func newFeed(kind message.Kind, stream, filter string) Feed {
	return Feed{Stream: stream, Filter: filter, Store: message.StoreOf(stream), kind: kind}
}

// Mailbox returns the feed of an agent's mail.
func Mailbox(agent string) Feed {
	return newFeed(message.DM, wire.MailStream(agent), wire.Mailbox(agent))
}

// Posts returns the feed of a channel's posts by one sender. Either may be "*".
func Posts(channel, from string) Feed {
	return newFeed(message.Channel, wire.Posts, wire.Post(channel, from))
}

// Mentions returns the feed of posts that mention an agent.
func Mentions(agent string) Feed {
	f := newFeed(message.Channel, wire.Posts, wire.Mention(agent, "*", "*"))
	f.pointers = true
	return f
}

// Requests returns the feed of a role's open requests.
func Requests(role string) Feed {
	return newFeed(message.Anycast, wire.RoleStream(role), wire.Ask(role, "*"))
}

// Record is one message of a feed.
type Record struct {
	message.Item
	// Seq is the message's place in its stream. At is its place in the feed,
	// which differs for a mention.
	Seq, At uint64
	// Stored is when the broker stored what is at At.
	Stored time.Time
	Quiet  bool
	// Expires is when a request can no longer be claimed.
	Expires time.Time
	// Fault is why the message cannot be shown: ErrNewer, or it is junk.
	Fault error
}

// Decode opens and checks one of a feed's messages.
func (c *Client) Decode(f Feed, s store.Message) Record {
	if f.kind == "" {
		return CopyRecord(s)
	}
	if f.kind == message.Channel {
		s.Data = c.unseal(s)
	}
	env, err := wire.Open(s.Data, s.Publisher())
	r := Record{Seq: s.Seq, At: s.Seq, Stored: s.Time, Quiet: env.Quiet, Fault: err, Item: message.Item{
		ID: f.Store.ID(s.Seq), Kind: f.kind, From: s.Publisher(), Text: env.Text, Time: s.Time,
		ReplyTo: env.ReplyTo, Thread: env.Thread, Outcome: env.Outcome, Attachments: env.Attachments, Depth: env.Depth, Cost: env.Cost,
	}}
	switch target := wire.FromEnd(s.Subject, 1); f.kind {
	case message.Channel:
		r.Channel, r.Mentioned = target, slices.Contains(env.Mentions, c.store.Agent())
		if !message.ValidName(target) || s.Subject != wire.Post(target, r.From) {
			r.Fault = errors.New("not a post")
		}
	case message.Anycast:
		r.Role, r.Expires = target, s.Time.Add(min(env.Expires, message.MaxExpiry))
	case message.DM:
	}
	return r
}

// Page is a stretch of a feed.
type Page struct {
	Records []Record
	// Last is the place in the feed that the page reaches; Pending counts what follows it.
	Last    uint64
	Pending int
	// Forged counts junk that has no record.
	Forged int
}

// Fetch returns up to n of the messages after a place in a feed. It stops
// after the first one that takes their size past maxBytes.
func (c *Client) Fetch(ctx context.Context, f Feed, after uint64, n, maxBytes int) (Page, error) {
	b, err := c.store.Get(ctx, f.Stream, store.Query{Seq: after + 1, Filter: f.Filter, Batch: n, MaxBytes: min(maxBytes, store.PageBytes)})
	if err != nil {
		return Page{}, err
	}
	page := Page{Last: max(after, b.Last), Pending: b.Pending, Forged: b.Forged, Records: make([]Record, 0, len(b.Msgs))}
	for i, s := range b.Msgs {
		if !f.pointers {
			page.Records = append(page.Records, c.Decode(f, s))
			continue
		}
		r, err := c.mentionedPost(ctx, f, s)
		if err != nil {
			return Page{}, err
		}
		page.Records = append(page.Records, r)
		if maxBytes -= len(r.Text); maxBytes <= 0 {
			page.Last, page.Pending = s.Seq, b.Pending+len(b.Msgs)-i-1
			break
		}
	}
	return page, nil
}

// mentionedPost returns the post that a mention points at. One that points at no
// post gives a record of no channel.
func (c *Client) mentionedPost(ctx context.Context, f Feed, pointer store.Message) (Record, error) {
	var seq wire.Pointer
	if err := wire.Decode(pointer.Data, &seq); err != nil || seq == 0 {
		return Record{At: pointer.Seq, Stored: pointer.Time}, nil //nolint:nilerr // junk must not stop the feed
	}
	r, err := c.At(ctx, f, uint64(seq))
	if errors.Is(err, message.NotFound) || r.Fault != nil {
		r, err = Record{}, nil
	}
	r.At, r.Stored = pointer.Seq, pointer.Time
	return r, err
}

// At returns the message at seq in a feed's stream.
func (c *Client) At(ctx context.Context, f Feed, seq uint64) (Record, error) {
	s, err := c.store.First(ctx, f.Stream, store.Query{Seq: seq})
	if err == nil && s.Seq != seq {
		err = c.UnknownID(f.Store.ID(seq))
	}
	if err != nil {
		return Record{}, err
	}
	return c.Decode(f, s), nil
}

// UnknownID is the error for an id that names nothing.
func (c *Client) UnknownID(id string) error {
	return message.NotFound.Errorf("%s has no message %s in space %s: the id is wrong, or the message is no longer kept", c.store.Agent(), id, c.store.Space())
}

// KeepTime returns how long the space keeps what is no longer in use.
func (c *Client) KeepTime(ctx context.Context) (time.Duration, error) {
	info, err := c.store.Info(ctx, wire.Posts)
	return info.Config.MaxAge, err
}

// unseal returns a post's envelope, or nothing if it is private and does not open.
func (c *Client) unseal(s store.Message) (data []byte) {
	channel := wire.FromEnd(s.Subject, 1)
	if !strings.HasPrefix(channel, directory.PrivatePrefix) {
		return s.Data
	}
	if aead := c.directory.Cipher(channel); aead != nil {
		data, _ = aead.Open(nil, nil, s.Data, []byte(s.Subject))
	}
	return data
}
