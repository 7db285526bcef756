// Package directory knows which agents, roles and channels a space has, each agent's settings (its [Card]), and who is online.
//
//	err := dir.Require(ctx, message.DM, "bob")
//	err = dir.UpdateCard(ctx, func(card *directory.Card) { card.Status = "working" })
package directory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"

	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// Client is safe for concurrent use.
type Client struct {
	store *store.Conn
	known sync.Map // the subjects of entries that were seen to exist
	card  cardState
}

// New returns the client of a connection.
func New(conn *store.Conn) *Client {
	return &Client{store: conn}
}

// ChannelNames returns the names of the space's channels, in order.
func (c *Client) ChannelNames(ctx context.Context) ([]string, error) {
	return c.Names(ctx, wire.ChannelEntry)
}

// Names returns the names in the directory that have a kind of entry, in order.
func (c *Client) Names(ctx context.Context, kind string) ([]string, error) {
	var names []string
	err := c.store.Each(ctx, wire.Directory, store.Query{Seq: 1, Filter: wire.Entry(kind, "*")}, func(s store.Message) {
		if name := wire.FromEnd(s.Subject, 0); message.ValidName(name) {
			names = append(names, name)
		}
	})
	slices.Sort(names)
	return slices.Compact(names), err
}

// PromisedStreams returns the streams of the agents and roles in the directory.
func (c *Client) PromisedStreams(ctx context.Context) (streams []string, err error) {
	err = c.store.Each(ctx, wire.Directory, store.Query{Seq: 1, Filter: wire.Entry("*", "*")}, func(s store.Message) {
		streams = append(streams, wire.Promised(wire.FromEnd(s.Subject, 1), wire.FromEnd(s.Subject, 0))...)
	})
	return streams, err
}

// Register enters an agent, role or channel in the directory, and reports whether it is new.
func (c *Client) Register(ctx context.Context, kind message.Kind, name string) (bool, error) {
	if err := c.CheckInvited(kind, name); err != nil {
		return false, err
	}
	_, err := c.store.Put(ctx, wire.Entry(entryKinds[kind], name), Card{}, store.IfRevision(0))
	if errors.Is(err, message.Conflict) {
		return false, nil
	}
	if errors.Is(err, message.Full) {
		err = fmt.Errorf("the directory of space %s is at %w, so it takes no new name", c.store.Space(), c.store.ExplainCap(ctx, wire.Directory, err))
	}
	return err == nil, err
}

var entryKinds = map[message.Kind]string{
	message.DM: wire.AgentEntry, message.Anycast: wire.RoleEntry, message.Channel: wire.ChannelEntry,
	FileStore: wire.FilesEntry,
}

// Exists reports whether messages of a kind can be addressed to name.
func (c *Client) Exists(ctx context.Context, kind message.Kind, name string) (bool, error) {
	subject := wire.Entry(entryKinds[kind], name)
	// Only its members hear that a channel is removed, so others ask each time.
	_, member := c.Card().Channels[name]
	if _, ok := c.known.Load(subject); ok || member && kind == message.Channel {
		return true, nil
	}
	s, err := c.store.Last(ctx, wire.Directory, subject)
	if s.Seq != 0 && kind != message.Channel {
		c.known.Store(subject, true)
	}
	return s.Seq != 0, err
}

// Require fails, naming close matches, unless messages of a kind can be addressed to name.
func (c *Client) Require(ctx context.Context, kind message.Kind, name string) error {
	if err := c.CheckInvited(kind, name); err != nil {
		return err
	}
	if exists, err := c.Exists(ctx, kind, name); exists || err != nil {
		return err
	}
	what := entryKinds[kind]
	names, err := c.Names(ctx, what)
	if err != nil {
		return err
	}
	return message.NotFound.Errorf("space %s has no %s %q. %s", c.store.Space(), what, name, suggest(what, name, names))
}

// CheckNotForgotten tells a mailbox that is gone for good from one that is away: it fails only for the first.
func (c *Client) CheckNotForgotten(ctx context.Context, agent string) error {
	if agent == "" {
		return nil
	}
	c.known.Delete(wire.Entry(wire.AgentEntry, agent))
	if err := c.Require(ctx, message.DM, agent); errors.Is(err, message.NotFound) {
		return err
	}
	return nil
}

func suggest(what, name string, names []string) string {
	if len(names) == 0 {
		return "It has no " + what + "s yet."
	}
	distance := make(map[string]int, len(names))
	for _, n := range names {
		distance[n] = levenshtein.ComputeDistance(name, n)
	}
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(distance[a], distance[b]) })
	return "Closest names: " + strings.Join(names[:min(len(names), 5)], ", ") + "."
}

// FileStore is the kind under which the directory lists the agents that can store artifacts.
const FileStore message.Kind = "files"

// InUse reports whether the space has been set up.
func (c *Client) InUse(ctx context.Context) (bool, error) {
	_, err := c.store.Info(ctx, wire.Directory)
	if errors.Is(err, store.ErrNoStream) {
		return false, nil
	}
	return true, err
}

// RoleNames returns the names of the space's roles, in order.
func (c *Client) RoleNames(ctx context.Context) ([]string, error) {
	return c.Names(ctx, wire.RoleEntry)
}
