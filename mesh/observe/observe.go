// Package observe looks at a space for a person, and clears nothing. With the
// operator's credential it sees all mail; with an agent's, what that agent may
// read.
//
//	snapshot, err := observe.New(conn).Snapshot(ctx) // or Follow, for each message as it is stored
package observe

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/history"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
)

// Observer is safe for concurrent use.
type Observer struct {
	*mesh.Conn
	// All says that it sees everyone's mail.
	All bool

	mu    sync.Mutex
	boxes map[string]mailbox // by owner, as last looked at
}

// New returns an observer that uses conn.
func New(conn *mesh.Conn) *Observer {
	return &Observer{Conn: conn, All: conn.Agent() == admin.OperatorName, boxes: map[string]mailbox{}}
}

// Filter selects messages. Its zero value selects all.
type Filter struct {
	Kind message.Kind
	// With is a sender or a recipient.
	With, Channel, Role string
	// Query is text to find, in any letter case.
	Query string
}

// Check cleans a filter's typed names, and fails for one that the space does not have.
func (o *Observer) Check(ctx context.Context, f *Filter) (err error) {
	for _, field := range []struct {
		what string
		kind message.Kind
		name *string
	}{{"agent", message.DM, &f.With}, {"channel", message.Channel, &f.Channel}, {"role", message.Anycast, &f.Role}} {
		if *field.name == "" || err != nil {
			continue
		}
		if *field.name, err = message.ParseName(field.what, *field.name); err == nil {
			err = o.Directory.Require(ctx, field.kind, *field.name)
		}
	}
	return err
}

// Match reports whether the filter selects a message.
func (f Filter) Match(it message.Item) bool {
	is := func(want string, among ...string) bool { return want == "" || slices.Contains(among, want) }
	return is(string(f.Kind), string(it.Kind)) && is(f.With, it.From, it.To) && is(f.Channel, it.Channel) && is(f.Role, it.Role) &&
		(f.Query == "" || strings.Contains(strings.ToLower(it.Text), strings.ToLower(f.Query)))
}

func (o *Observer) roles(ctx context.Context) ([]string, error) {
	if !o.All {
		return o.Store.Roles(), nil
	}
	return o.Directory.RoleNames(ctx)
}

// as returns the connection through which an agent's own records are read.
func (o *Observer) as(agent string) (*mesh.Conn, error) {
	agent, err := message.ParseName("agent", agent)
	if err != nil {
		return nil, err
	}
	if !o.All && agent != o.Agent() {
		return nil, message.Denied.Errorf("seeing or changing what is %s's takes the operator's credential", agent)
	}
	return o.As(agent), nil
}

// Recent returns the last n messages that a filter selects, oldest first, from before a time if that is not zero.
func (o *Observer) Recent(ctx context.Context, f Filter, before time.Time, n int) ([]message.Item, error) {
	if err := o.Check(ctx, &f); err != nil || n == 0 {
		return nil, err
	}
	sources, err := o.sources(ctx, f)
	if err != nil {
		return nil, err
	}
	var items []message.Item
	outdone := func(t time.Time) bool { return len(items) == n && !t.After(items[0].Time) }
	add := func(it message.Item) {
		if f.Match(it) && !slices.ContainsFunc(items, func(have message.Item) bool { return have.ID == it.ID }) {
			at, _ := slices.BinarySearchFunc(items, it.Time, func(have message.Item, t time.Time) int { return have.Time.Compare(t) })
			items = slices.Insert(items, at, it)
			items = items[max(0, len(items)-n):]
		}
	}
	for _, s := range sources {
		if outdone(s.written) {
			break
		}
		if err := o.Feeds.WalkBack(ctx, s.feed, before, func(r feed.Record) bool {
			r.To += s.owner
			add(r.Item)
			return !outdone(r.Time)
		}); err != nil {
			return nil, err
		}
	}
	// A request that has ended has left its queue, and is found by its answer.
	for _, answer := range slices.Clone(items) {
		if answer.Outcome != "" {
			if request, err := o.Whole(ctx, answer.To, answer.ReplyTo); err == nil {
				add(request)
			}
		}
	}
	return items, nil
}

// source is a feed, with a time that none of its messages is after.
type source struct {
	feed    feed.Feed
	owner   string // of a mailbox
	written time.Time
}

// sources returns the feeds that can hold what a filter selects, the last written first.
func (o *Observer) sources(ctx context.Context, f Filter) (all []source, err error) {
	wants := func(kind message.Kind, others ...string) bool {
		return (f.Kind == "" || f.Kind == kind) && strings.Join(others, "") == ""
	}
	soon := o.Now().Add(time.Hour)
	if wants(message.Channel, f.Role) {
		all = append(all, source{feed: feed.Posts(cmp.Or(f.Channel, "*"), cmp.Or(f.With, "*")), written: soon})
	}
	if wants(message.Anycast, f.Channel) {
		roles, err := o.roles(ctx)
		if err != nil {
			return nil, err
		}
		for _, role := range roles {
			all = append(all, source{feed: feed.Requests(role), written: soon})
		}
	}
	if f.Channel != "" || f.Kind == message.Channel {
		return all, nil
	}
	// One agent's copies have what it sent, with the requests that have left their queue.
	if one := f.With; one != "" || !o.All {
		if !o.All {
			one = o.Agent()
		}
		return append(all, source{feed.Mailbox(one), one, soon}, source{feed: feed.Copies(one), written: soon}), nil
	}
	if !wants(message.DM, f.Role) {
		return all, nil
	}
	boxes, err := o.mailboxes(ctx)
	for owner, box := range boxes {
		all = append(all, source{feed.Mailbox(owner), owner, box.State.LastTime})
	}
	slices.SortStableFunc(all, func(a, b source) int { return b.written.Compare(a.written) })
	return all, err
}

// Thread returns up to n of the last messages in the thread of a message that an agent sent or received, oldest first.
func (o *Observer) Thread(ctx context.Context, agent, id string, n int) (items []message.Item, err error) {
	conn, err := o.viewOf(agent)
	if err != nil {
		return nil, err
	}
	err = conn.History.Search(ctx, history.Search{Thread: id}, func(it message.Item) bool {
		if it.Kind == message.DM && it.To == "" {
			it.To = conn.Agent()
		}
		items = append(items, it)
		return len(items) < n
	})
	slices.Reverse(items)
	return items, err
}

// Whole returns a message that an agent sent or received.
func (o *Observer) Whole(ctx context.Context, agent, id string) (message.Item, error) {
	conn, err := o.viewOf(agent)
	if err != nil {
		return message.Item{}, err
	}
	r, err := conn.History.Lookup(ctx, id)
	return r.Item, err
}

// viewOf is as, except that an agent looks at every message from its own side.
func (o *Observer) viewOf(agent string) (*mesh.Conn, error) {
	if !o.All {
		return o.Conn, nil
	}
	return o.as(agent)
}

// ReceiptsOf returns the state of messages that an agent sent.
func (o *Observer) ReceiptsOf(ctx context.Context, sender string, ids []string) ([]mail.Receipt, error) {
	conn, err := o.as(sender)
	if err != nil {
		return nil, err
	}
	return conn.History.Receipts(ctx, ids)
}
