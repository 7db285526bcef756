package mesh

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// ErrNewer is the fault of a message that a later release of meshmail wrote.
var ErrNewer = wire.ErrNewer

// Feed is a run of messages in broker order: a mailbox, a channel, or the
// mentions of an agent. Reading one changes nothing on the broker.
type Feed struct {
	stream, filter string
	store          message.Store
	kind           message.Kind
	// pointers is set when the feed's messages only name posts.
	pointers bool
}

func newFeed(kind message.Kind, stream, filter string) Feed {
	return Feed{stream: stream, filter: filter, store: message.StoreOf(stream), kind: kind}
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

// Store is what the ids of the feed's messages share.
func (f Feed) Store() message.Store { return f.store }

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

func (c *Conn) record(f Feed, s stored) Record {
	if f.kind == "" {
		return copyRecord(s)
	}
	if f.kind == message.Channel {
		s.data = c.unseal(s)
	}
	env, err := wire.Open(s.data, s.publisher())
	r := Record{Seq: s.seq, At: s.seq, Stored: s.time, Quiet: env.Quiet, Fault: err, Item: message.Item{
		ID: f.store.ID(s.seq), Kind: f.kind, From: s.publisher(), Text: env.Text, Time: s.time,
		ReplyTo: env.ReplyTo, Thread: env.Thread, Outcome: env.Outcome, Attachments: env.Attachments, Depth: env.Depth, Cost: env.Cost,
	}}
	switch target := wire.FromEnd(s.subject, 1); f.kind {
	case message.Channel:
		r.Channel, r.Mentioned = target, slices.Contains(env.Mentions, c.Agent())
		if !message.ValidName(target) || s.subject != wire.Post(target, r.From) {
			r.Fault = errors.New("not a post")
		}
	case message.Anycast:
		r.Role, r.Expires = target, s.time.Add(min(env.Expires, message.MaxExpiry))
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
func (c *Conn) Fetch(ctx context.Context, f Feed, after uint64, n, maxBytes int) (Page, error) {
	b, err := c.get(ctx, f.stream, query{Seq: after + 1, Filter: f.filter, Batch: n, MaxBytes: min(maxBytes, pageBytes)})
	if err != nil {
		return Page{}, err
	}
	page := Page{Last: max(after, b.last), Pending: b.pending, Forged: b.forged, Records: make([]Record, 0, len(b.msgs))}
	for i, s := range b.msgs {
		if !f.pointers {
			page.Records = append(page.Records, c.record(f, s))
			continue
		}
		r, err := c.follow(ctx, f, s)
		if err != nil {
			return Page{}, err
		}
		page.Records = append(page.Records, r)
		if maxBytes -= len(r.Text); maxBytes <= 0 {
			page.Last, page.Pending = s.seq, b.pending+len(b.msgs)-i-1
			break
		}
	}
	return page, nil
}

// follow returns the post that a mention points at. One that points at no
// post gives a record of no channel.
func (c *Conn) follow(ctx context.Context, f Feed, pointer stored) (Record, error) {
	var seq wire.Pointer
	if err := wire.Decode(pointer.data, &seq); err != nil || seq == 0 {
		return Record{At: pointer.seq, Stored: pointer.time}, nil //nolint:nilerr // junk must not stop the feed
	}
	r, err := c.At(ctx, f, uint64(seq))
	if errors.Is(err, message.NotFound) || r.Fault != nil {
		r, err = Record{}, nil
	}
	r.At, r.Stored = pointer.seq, pointer.time
	return r, err
}

// At returns the message at seq in a feed's stream.
func (c *Conn) At(ctx context.Context, f Feed, seq uint64) (Record, error) {
	s, err := c.first(ctx, f.stream, query{Seq: seq})
	if err == nil && s.seq != seq {
		err = c.unknownID(f.store.ID(seq))
	}
	if err != nil {
		return Record{}, err
	}
	return c.record(f, s), nil
}

func (c *Conn) unknownID(id string) error {
	return message.NotFound.Errorf("%s has no message %s in space %s: the id is wrong, or the message is no longer kept", c.Agent(), id, c.Space())
}

// Count returns how many of a feed's messages come after a place.
func (c *Conn) Count(ctx context.Context, f Feed, after uint64) (int, error) {
	b, err := c.get(ctx, f.stream, query{Seq: after + 1, Filter: f.filter, Batch: 1})
	if b.last == 0 {
		return 0, err
	}
	return b.pending + 1, err
}

// CountPosts returns how many posts by others lie in spans of a channel.
func (c *Conn) CountPosts(ctx context.Context, channel string, spans Spans) (n int, err error) {
	between := func(from string, sp Span) int {
		var all, later int
		if err == nil {
			all, err = c.Count(ctx, Posts(channel, from), sp.After)
		}
		if err == nil && all > 0 {
			later, err = c.Count(ctx, Posts(channel, from), sp.UpTo)
		}
		return all - later
	}
	for _, sp := range spans {
		if posts := between("*", sp); posts > 0 {
			n += posts - between(c.Agent(), sp)
		}
	}
	return n, err
}

// Extent is the first and last sequence of a stream. First is past Last when it is empty.
type Extent struct {
	First, Last uint64
	// LastStored is when the last message was stored.
	LastStored time.Time
}

// Extent returns the extent of the stream that holds a feed.
func (c *Conn) Extent(ctx context.Context, f Feed) (Extent, error) {
	info, err := c.info(ctx, f.stream)
	return Extent{wire.FirstKept(&info), info.State.LastSeq, info.State.LastTime}, err
}

// StoredAt returns when the message at seq in a feed's stream was stored, or zero if there is none.
func (c *Conn) StoredAt(ctx context.Context, f Feed, seq uint64) (time.Time, error) {
	s, err := c.first(ctx, f.stream, query{Seq: seq})
	if s.seq != seq {
		return time.Time{}, err
	}
	return s.time, err
}

// Empty reports whether a feed has no message in (after, upTo]. It asks the
// leader, since a replica that lags would say yes and the posts would be skipped.
func (c *Conn) Empty(ctx context.Context, f Feed, after, upTo uint64) (bool, error) {
	link := c.link.Load()
	if c.clustered {
		// A leader that is cut off goes on answering for a while, without its successor's posts.
		if extent, err := c.Extent(ctx, f); err != nil || extent.Last < upTo {
			return false, err
		}
	}
	next, err := c.fromLeader(ctx, f.stream, query{Seq: after + 1, Filter: f.filter})
	return err == nil && link.Err() == nil && (next.seq == 0 || next.seq > upTo), err
}

// Rewind returns the place in a feed that has n messages between it and upTo,
// or 0 if there are fewer. JetStream reads forwards only, so this is a search by counts.
func (c *Conn) Rewind(ctx context.Context, f Feed, upTo uint64, n int) (uint64, error) {
	later, err := c.Count(ctx, f, upTo)
	if err != nil || n == 0 {
		return upTo, err
	}
	// The place lies in [low, high). Step back by doubling strides, then halve.
	low, high := uint64(0), upTo
	for stride := uint64(n); high-low > 1; stride *= 2 {
		probe := high - min(stride, (high-low+1)/2)
		count, err := c.Count(ctx, f, probe)
		switch {
		case err != nil || count-later == n:
			return probe, err
		case count-later > n:
			low = probe
		default:
			high = probe
		}
		stride = min(stride, upTo)
	}
	return low, nil
}
