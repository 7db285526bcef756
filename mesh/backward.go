package mesh

import (
	"context"
	"slices"
	"time"
)

// backward walks a feed from newest to oldest.
type backward struct {
	feed   Feed
	before time.Time
	upTo   uint64   // what remains to be fetched; 0 at the start of the feed
	page   []Record // oldest first
	size   int
}

// backward starts at the feed's last message before a time, or at its end if that is zero.
func (c *Conn) backward(ctx context.Context, f Feed, before time.Time) (*backward, error) {
	since := before
	if f.kind == "" {
		if err := c.storeNotes(ctx); err != nil {
			return nil, err
		}
		since = since.Add(2 * patience) // copies are stored after their time
	}
	if !before.IsZero() {
		next, err := c.first(ctx, f.stream, query{Since: &since})
		if err != nil || next.seq != 0 {
			return &backward{feed: f, before: before, upTo: max(next.seq, 1) - 1}, err
		}
	}
	extent, err := c.Extent(ctx, f)
	return &backward{feed: f, before: before, upTo: extent.Last}, err
}

// peek returns the newest record not yet dropped, or nil at the start of the feed.
func (b *backward) peek(ctx context.Context, c *Conn) (*Record, error) {
	for len(b.page) == 0 && b.upTo > 0 {
		b.size = min(max(32, b.size*2), 2048)
		after, err := c.Rewind(ctx, b.feed, b.upTo, b.size)
		if err != nil {
			return nil, err
		}
		if err := b.load(ctx, c, after); err != nil {
			return nil, err
		}
	}
	if len(b.page) == 0 {
		return nil, nil
	}
	return &b.page[len(b.page)-1], nil
}

// load fills the page from (after, upTo], keeping only its newest few megabytes.
func (b *backward) load(ctx context.Context, c *Conn, after uint64) error {
	bytes := 0
	for at, left := after, b.size; at < b.upTo; {
		page, err := c.Fetch(ctx, b.feed, at, max(left, 1), pageBytes)
		if err != nil {
			return err
		}
		for _, r := range page.Records {
			if r.At <= b.upTo && r.Fault == nil && (b.before.IsZero() || r.Time.Before(b.before)) {
				b.page, bytes = append(b.page, r), bytes+len(r.Text)
			}
		}
		for ; bytes > 8*pageBytes; b.page = b.page[1:] {
			after, bytes = b.page[0].At, bytes-len(b.page[0].Text)
			b.page[0], b.size = Record{}, len(b.page)/2
		}
		if at, left = page.Last, left-len(page.Records); page.Pending == 0 || left <= 0 && bytes <= 7*pageBytes {
			break
		}
	}
	// Copies from two processes under one name can cross.
	slices.SortStableFunc(b.page, func(a, b Record) int { return a.Time.Compare(b.Time) })
	b.upTo = after
	return nil
}

func (b *backward) drop() { b.page = b.page[:len(b.page)-1] }

// Back calls visit on a feed's messages from before a time, or from its end, newest first, until it returns false.
func (c *Conn) Back(ctx context.Context, f Feed, before time.Time, visit func(Record) bool) error {
	b, err := c.backward(ctx, f, before)
	for err == nil {
		var r *Record
		if r, err = b.peek(ctx, c); r == nil || !visit(*r) {
			break
		}
		b.drop()
	}
	return err
}
