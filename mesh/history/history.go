// Package history finds the messages that an agent sent or received, and how far those that it sent have got.
//
//	err := past.Search(ctx, history.Search{With: "bob"}, func(it message.Item) bool { return true })
package history

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/mesh/task"
)

// Client is safe for concurrent use.
type Client struct {
	store     *store.Conn
	directory *directory.Client
	feeds     *feed.Client
	mail      *mail.Client
	tasks     *task.Client
}

// New returns the client of a connection.
func New(conn *store.Conn, dir *directory.Client, feeds *feed.Client, sender *mail.Client, tasks *task.Client) *Client {
	return &Client{store: conn, directory: dir, feeds: feeds, mail: sender, tasks: tasks}
}

// Lookup returns a message that the agent sent, received or may read.
func (c *Client) Lookup(ctx context.Context, id string) (feed.Record, error) {
	ref, err := message.ParseID(id)
	if err != nil {
		return feed.Record{}, err
	}
	feeds := []feed.Feed{feed.Mailbox(c.store.Agent()), feed.Posts("*", "*")}
	for _, role := range c.store.Roles() {
		feeds = append(feeds, feed.Requests(role))
	}
	for _, f := range slices.DeleteFunc(feeds, func(f feed.Feed) bool { return f.Store != ref.Store }) {
		if r, err := c.feeds.At(ctx, f, ref.Seq); err == nil && r.Fault == nil || err != nil && !errors.Is(err, message.NotFound) {
			return r, err
		}
	}
	found, err := c.findCopies(ctx, ref.Store, []uint64{ref.Seq})
	if r, ok := found[ref.Seq]; ok || err != nil {
		return r, err
	}
	return feed.Record{}, c.feeds.UnknownID(ref.ID())
}

// findCopies returns the agent's copies of a store's messages, by sequence.
func (c *Client) findCopies(ctx context.Context, store message.Store, seqs []uint64) (map[uint64]feed.Record, error) {
	found := map[uint64]feed.Record{}
	return found, c.feeds.WalkBack(ctx, feed.CopiesFrom(c.store.Agent(), wire.Token(store)), time.Time{}, func(r feed.Record) bool {
		if slices.Contains(seqs, r.Seq) {
			found[r.Seq] = r
		}
		return len(found) < len(seqs)
	})
}

// Search selects from history. Its zero value selects all.
type Search struct {
	Channel string
	// With selects the mail and requests exchanged with an agent, or its posts in Channel.
	With string
	// Thread is the id of any message of a thread.
	Thread string
	// Query is text to find, in any letter case.
	Query string
	// Before is the id of a message; only older ones are selected.
	Before string
}

// Search calls visit on the selected messages, newest first, until it returns false.
func (c *Client) Search(ctx context.Context, s Search, visit func(message.Item) bool) error {
	walks, err := c.walks(ctx, &s)
	if err != nil {
		return err
	}
	query := strings.ToLower(s.Query)
	// A send that was repeated under its key can leave a second copy.
	seen := map[string]bool{}
	for {
		var newest *feed.Record
		var from *feed.Walk
		for _, b := range walks {
			r, err := b.Peek(ctx)
			if err != nil {
				return err
			}
			if r != nil && (newest == nil || r.Time.After(newest.Time)) {
				newest, from = r, b
			}
		}
		if newest == nil {
			return nil
		}
		it := newest.Item
		from.Drop()
		if seen[it.ID] || s.Thread != "" && it.Thread != s.Thread && it.ID != s.Thread ||
			s.With != "" && it.From != s.With && it.To != s.With ||
			query != "" && !strings.Contains(strings.ToLower(it.Text), query) {
			continue
		}
		if seen[it.ID] = true; !visit(it) || it.ID == s.Thread {
			return nil
		}
	}
}

// walks starts a walk of each feed that a search covers, and turns s.Thread into the thread's own id.
func (c *Client) walks(ctx context.Context, s *Search) ([]*feed.Walk, error) {
	mail := []feed.Feed{feed.Mailbox(c.store.Agent()), feed.Copies(c.store.Agent())}
	feeds := slices.Concat(mail, []feed.Feed{feed.Posts("*", "*")})
	if s.With != "" {
		if err := c.directory.Require(ctx, message.DM, s.With); err != nil {
			return nil, err
		}
		feeds = mail
	}
	if s.Thread != "" {
		r, err := c.Lookup(ctx, s.Thread)
		if err != nil {
			return nil, err
		}
		if s.Thread, feeds = cmp.Or(r.Thread, r.ID), mail; r.Channel != "" {
			feeds = []feed.Feed{feed.Posts(r.Channel, "*")}
		}
	}
	if s.Channel != "" {
		if err := c.directory.Require(ctx, message.Channel, s.Channel); err != nil {
			return nil, err
		}
		feeds = []feed.Feed{feed.Posts(s.Channel, cmp.Or(s.With, "*"))}
	}
	var before feed.Record
	var err error
	if s.Before != "" {
		if before, err = c.Lookup(ctx, s.Before); err != nil {
			return nil, err
		}
	}
	if before.Kind == message.Anycast {
		// History has a request where the agent's copy is, which can be long after it was sent.
		ref, _ := message.ParseID(before.ID)
		found, err := c.findCopies(ctx, ref.Store, []uint64{ref.Seq})
		if err != nil {
			return nil, err
		}
		before.Time = cmp.Or(found[ref.Seq].Time, before.Time)
	}
	walks := make([]*feed.Walk, len(feeds))
	for i, f := range feeds {
		if walks[i], err = c.feeds.Backward(ctx, f, before.Time); err != nil {
			return nil, err
		}
	}
	return walks, nil
}
