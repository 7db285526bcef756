package feed

import (
	"context"
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh/internal/store"
)

// Walk reads a feed from newest to oldest.
type Walk struct {
	c      *Client
	feed   Feed
	before time.Time
	upTo   uint64   // what remains to be fetched; 0 at the start of the feed
	page   []Record // oldest first
	size   int
}

// Backward starts at the feed's last message before a time, or at its end if that is zero.
func (c *Client) Backward(ctx context.Context, f Feed, before time.Time) (*Walk, error) {
	since := before
	if f.kind == "" {
		if err := c.store.Async.Sync(ctx); err != nil {
			return nil, err
		}
		since = since.Add(2 * c.store.Patience()) // copies are stored after their time
	}
	if !before.IsZero() {
		next, err := c.store.First(ctx, f.Stream, store.Query{Since: &since})
		if err != nil || next.Seq != 0 {
			return &Walk{c: c, feed: f, before: before, upTo: max(next.Seq, 1) - 1}, err
		}
	}
	extent, err := c.Extent(ctx, f)
	return &Walk{c: c, feed: f, before: before, upTo: extent.Last}, err
}

// Peek returns the newest record not yet dropped, or nil at the start of the feed.
func (b *Walk) Peek(ctx context.Context) (*Record, error) {
	for len(b.page) == 0 && b.upTo > 0 {
		b.size = min(max(32, b.size*2), 2048)
		after, err := b.c.Rewind(ctx, b.feed, b.upTo, b.size)
		if err != nil {
			return nil, err
		}
		if err := b.load(ctx, after); err != nil {
			return nil, err
		}
	}
	if len(b.page) == 0 {
		return nil, nil
	}
	return &b.page[len(b.page)-1], nil
}

// load fills the page from (after, upTo], keeping only its newest few megabytes.
func (b *Walk) load(ctx context.Context, after uint64) error {
	bytes := 0
	for at, left := after, b.size; at < b.upTo; {
		page, err := b.c.Fetch(ctx, b.feed, at, max(left, 1), store.PageBytes)
		if err != nil {
			return err
		}
		for _, r := range page.Records {
			if r.At <= b.upTo && r.Fault == nil && (b.before.IsZero() || r.Time.Before(b.before)) {
				b.page, bytes = append(b.page, r), bytes+len(r.Text)
			}
		}
		for ; bytes > 8*store.PageBytes; b.page = b.page[1:] {
			after, bytes = b.page[0].At, bytes-len(b.page[0].Text)
			b.page[0], b.size = Record{}, len(b.page)/2
		}
		if at, left = page.Last, left-len(page.Records); page.Pending == 0 || left <= 0 && bytes <= 7*store.PageBytes {
			break
		}
	}
	// Copies from two processes under one name can cross.
	slices.SortStableFunc(b.page, func(a, b Record) int { return a.Time.Compare(b.Time) })
	b.upTo = after
	return nil
}

// Drop passes over the record that Peek gave.
func (b *Walk) Drop() { b.page = b.page[:len(b.page)-1] }

// WalkBack calls visit on a feed's messages from before a time, or from its end, newest first, until it returns false.
func (c *Client) WalkBack(ctx context.Context, f Feed, before time.Time, visit func(Record) bool) error {
	b, err := c.Backward(ctx, f, before)
	for err == nil {
		var r *Record
		if r, err = b.Peek(ctx); r == nil || !visit(*r) {
			break
		}
		b.Drop()
	}
	return err
}
