// Package store is all that an agent says to NATS: it reads and appends to streams, swaps records, and hears
// signals, under one policy of retries. It knows no kind of message. The parts of package mesh are built on it:
//
//	last, err := c.Last(ctx, stream, subject)
//	_, err = c.Put(ctx, subject, record, store.IfRevision(last.Seq))
package store

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// Options says how to reach the broker, and as whom.
type Options struct {
	Credential
	Route
	// Invited says that the credential is an invitation's, so a lasting refusal means that it was revoked.
	// One made from the keys is refused only until the next command gives the broker its space again.
	Invited bool
	Privileged
	Log *slog.Logger
}

// Privileged is work that takes the operator's credential. An invited agent has none of it.
type Privileged struct {
	// MakeRoom removes read mail from another agent's full mailbox
	// and reports whether there was any.
	MakeRoom func(ctx context.Context, agent string) (bool, error)
	// UnreadHolds returns the holds that another agent's unread mail carries.
	UnreadHolds func(ctx context.Context, agent string) (map[string]bool, error)
	// SetCaps caps the streams of the space that have no cap yet.
	SetCaps func(context.Context) error
	// MakeFiles creates the agent's stream for artifacts, which most agents never need.
	MakeFiles func(context.Context) error
}

// Conn is one agent's connection. It is safe for concurrent use.
type Conn struct {
	Signals    *Signals
	Async      *AsyncLog
	Privileged Privileged
	Log        *slog.Logger
	// CheckGone is asked when no stream takes a subject. Its error ends the retries.
	CheckGone func(ctx context.Context, subject string) error

	opts Options
	// credential is that of opts, until Reissue replaces it.
	credential atomic.Pointer[Credential]
	nc         *nats.Conn
	js         jetstream.JetStream
	skew       atomic.Int64 // the broker's clock less ours
	link       atomic.Pointer[link]
	// dialErr is why the broker cannot be reached just now.
	dialErr atomic.Pointer[error]
	// clustered says that a read may come from a replica that lags, and that signals may be lost.
	clustered bool
	// revoked ends once the broker has refused the credential for good.
	revoked  context.Context
	revoke   context.CancelFunc
	refusals refusals
}

func newConn(opts Options, cred *Credential) *Conn {
	c := &Conn{opts: opts, Privileged: opts.Privileged, Log: cmp.Or(opts.Log, slog.New(slog.DiscardHandler))}
	c.Async = &AsyncLog{c: c}
	c.revoked, c.revoke = context.WithCancel(context.Background())
	c.credential.Store(cred)
	c.relink()
	return c
}

// link ends when the connection drops, so that requests in flight are repeated at once.
type link struct {
	context.Context
	drop  context.CancelFunc
	leave sync.Once
}

type dialer struct{ c *Conn }

func (d dialer) Dial(network, address string) (net.Conn, error) {
	conn, err := d.c.opts.dial(network, address)
	d.c.dialErr.Store(&err)
	d.c.refusals.dialed()
	return conn, err
}

// SkipTLSHandshake tells nats.go that a local broker's TLS, if it asks for any, is already set up: see Route.dial.
func (d dialer) SkipTLSHandshake() bool { return d.c.opts.Dial != nil }

// Connect dials the broker. The connection then mends itself until it is closed.
func Connect(opts Options) (*Conn, error) {
	c := newConn(opts, &opts.Credential)
	c.Signals = &Signals{c: c, probeAnswers: make(chan *Signal, 256), absent: map[string]bool{}}
	nc, err := nats.Connect("",
		nats.Name(opts.Agent), nats.UserJWT(c.token, c.sign),
		nats.CustomInboxPrefix(wire.Replies(opts.Agent)),
		nats.SetCustomDialer(dialer{c}), nats.SkipHostLookup(), nats.Timeout(awayPatience),
		nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(), nats.CustomReconnectDelay(reconnectDelay),
		// A send that was reported as failed must not go out later from a buffer.
		nats.ReconnectBufSize(-1), nats.FlusherTimeout(attemptTimeout),
		nats.DisconnectErrHandler(func(*nats.Conn, error) { c.relink() }),
		nats.ReconnectHandler(func(*nats.Conn) { c.refusals.reset(); c.Signals.missed() }),
		nats.ErrorHandler(c.onError), opts.apply)
	switch {
	case refused(err):
		return nil, message.Denied.Errorf("the broker refused the credential of %s, which may be revoked or for another mesh: %w", opts.Agent, err)
	case err != nil && strings.Contains(strings.ToLower(err.Error()), "maximum control line"):
		return nil, message.Invalid.Errorf("the credential of %s, with %d roles, is longer than the broker takes: set max_control_line: 256KB on its servers", opts.Agent, len(opts.Roles))
	case err != nil:
		return nil, c.unreachable(err)
	}
	c.nc, c.clustered = nc, nc.ConnectedClusterName() != ""
	c.js, err = jetstream.New(nc)
	c.Signals.probePrefix = nc.NewInbox() + "."
	_, listenErr := c.Signals.Listen(c.Signals.probePrefix+"*", c.Signals.probeAnswers)
	err = errors.Join(err, checkServer(nc.ConnectedServerVersion()), listenErr)
	if err != nil {
		nc.Close()
		return nil, err
	}
	return c, nil
}

func reconnectDelay(attempt int) time.Duration {
	return min(time.Duration(attempt)*20*time.Millisecond, 500*time.Millisecond)
}

func (c *Conn) relink() {
	ctx, drop := context.WithCancel(context.Background())
	if old := c.link.Swap(&link{Context: ctx, drop: drop}); old != nil {
		old.drop()
	}
}

func (c *Conn) onError(nc *nats.Conn, _ *nats.Subscription, err error) {
	if errors.Is(err, nats.ErrSlowConsumer) {
		c.Signals.missed()
		return
	}
	if refused(err) {
		c.onRefusal(nc, err)
		return
	}
	c.Log.Warn("broker error", "err", err)
}

// Clustered reports whether the broker is one of a cluster.
func (c *Conn) Clustered() bool { return c.clustered }

// Agent returns the name that this connection acts under.
func (c *Conn) Agent() string { return c.opts.Agent }

// Space returns the name of the agent's space.
func (c *Conn) Space() string { return c.opts.Space }

// JetStream returns the underlying client, for package admin.
func (c *Conn) JetStream() jetstream.JetStream { return c.js }

// Now is the time by the broker's clock, which stamps every message.
func (c *Conn) Now() time.Time { return time.Now().Add(time.Duration(c.skew.Load())) }

// Close ends the connection, after writing out what was sent without waiting.
func (c *Conn) Close() {
	c.Async.Send()
	c.nc.Close()
}

// As returns the connection acting under another name, which only the operator's
// credential allows. It is for a call or two, and is not to be closed.
func (c *Conn) As(agent string) *Conn {
	opts := c.opts
	opts.Agent = agent
	other := newConn(opts, c.Credential())
	other.nc, other.js, other.clustered, other.Signals = c.nc, c.js, c.clustered, c.Signals
	other.skew.Store(c.skew.Load())
	return other
}
