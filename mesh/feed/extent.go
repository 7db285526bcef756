package feed

import (
	"context"
	"time"

	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
)

// Count returns how many of a feed's messages come after a place.
func (c *Client) Count(ctx context.Context, f Feed, after uint64) (int, error) {
	b, err := c.store.Get(ctx, f.Stream, store.Query{Seq: after + 1, Filter: f.Filter, Batch: 1})
	if b.Last == 0 {
		return 0, err
	}
	return b.Pending + 1, err
}

// CountPosts returns how many posts by others lie in spans of a channel.
func (c *Client) CountPosts(ctx context.Context, channel string, spans Spans) (n int, err error) {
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
			n += posts - between(c.store.Agent(), sp)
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
func (c *Client) Extent(ctx context.Context, f Feed) (Extent, error) {
	info, err := c.store.Info(ctx, f.Stream)
	return Extent{wire.FirstKept(&info), info.State.LastSeq, info.State.LastTime}, err
}

// StoredAt returns when the message at seq in a feed's stream was stored, or zero if there is none.
func (c *Client) StoredAt(ctx context.Context, f Feed, seq uint64) (time.Time, error) {
	s, err := c.store.First(ctx, f.Stream, store.Query{Seq: seq})
	if s.Seq != seq {
		return time.Time{}, err
	}
	return s.Time, err
}

// Empty reports whether a feed has no message in (after, upTo]. It asks the
// leader, since a replica that lags would say yes and the posts would be skipped.
func (c *Client) Empty(ctx context.Context, f Feed, after, upTo uint64) (bool, error) {
	reconnects := c.store.Signals.Reconnects()
	if c.store.Clustered() {
		// A leader that is cut off goes on answering for a while, without its successor's posts.
		if extent, err := c.Extent(ctx, f); err != nil || extent.Last < upTo {
			return false, err
		}
	}
	next, err := c.store.FromLeader(ctx, f.Stream, store.Query{Seq: after + 1, Filter: f.Filter})
	return err == nil && reconnects == c.store.Signals.Reconnects() && (next.Seq == 0 || next.Seq > upTo), err
}

// Rewind returns the place in a feed that has n messages between it and upTo,
// or 0 if there are fewer. JetStream reads forwards only, so this is a search by counts.
func (c *Client) Rewind(ctx context.Context, f Feed, upTo uint64, n int) (uint64, error) {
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

// CountBySubject counts a feed's messages by subject.
func (c *Client) CountBySubject(ctx context.Context, f Feed) (map[string]uint64, error) {
	return c.store.CountBySubject(ctx, f.Stream, f.Filter)
}
