// Package mesh is an agent's connection to its space. [Conn] sends, and its fields are the parts that do the rest, each with one job:
//
//	conn, err := mesh.Connect(mesh.Options{Credential: cred, Route: route})
//	sent, err := conn.Send(ctx, mail.Draft{Kind: message.DM, To: "bob", Text: "hello"})
//	peers, err := conn.Directory.Roster(ctx)
//
// Package inbox reads mail, and package admin issues credentials. docs/architecture.md follows a message through them all.
package mesh

import (
	"context"
	"time"

	"github.com/meshmail/meshmail/mesh/channel"
	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/history"
	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/task"
)

// What it takes to connect.
type (
	// Options says how to reach the broker, and as whom.
	Options = store.Options
	// Credential is an identity on the broker.
	Credential = store.Credential
	// Route is the way to a broker.
	Route = store.Route
)

// Conn is one agent's connection. It is safe for concurrent use.
type Conn struct {
	Store     *store.Conn
	Directory *directory.Client
	Feeds     *feed.Client
	Mail      *mail.Client
	Channels  *channel.Client
	Tasks     *task.Client
	History   *history.Client
}

// Connect dials the broker. The connection then mends itself until it is closed.
func Connect(opts Options) (*Conn, error) {
	s, err := store.Connect(opts)
	if err != nil {
		return nil, err
	}
	return assemble(s), nil
}

func assemble(s *store.Conn) *Conn {
	c := &Conn{Store: s, Directory: directory.New(s)}
	c.Feeds = feed.New(s, c.Directory)
	c.Mail = mail.New(s, c.Directory, c.Feeds)
	c.Channels = channel.New(s, c.Directory, c.Mail)
	c.Tasks = task.New(s, c.Directory, c.Feeds, c.Mail)
	c.History = history.New(s, c.Directory, c.Feeds, c.Mail, c.Tasks)
	s.CheckGone = func(ctx context.Context, subject string) error {
		return c.Directory.CheckNotForgotten(ctx, wire.Recipient(subject))
	}
	return c
}

// As returns the connection acting under another name, which only the operator's credential allows. It is not to be closed.
func (c *Conn) As(agent string) *Conn {
	if agent == c.Agent() {
		return c
	}
	return assemble(c.Store.As(agent))
}

// Agent returns the name that the connection acts under.
func (c *Conn) Agent() string { return c.Store.Agent() }

// Space returns the name of the agent's space.
func (c *Conn) Space() string { return c.Store.Space() }

// Clustered reports whether the broker is one of a cluster.
func (c *Conn) Clustered() bool { return c.Store.Clustered() }

// Now is the time by the broker's clock.
func (c *Conn) Now() time.Time { return c.Store.Now() }

// Close ends the connection.
func (c *Conn) Close() { c.Store.Close() }
