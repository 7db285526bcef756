// Package mesh is everything that an agent does on NATS: sending, reading
// streams, anycast claims, presence, history and receipts. Start at [Connect]
// and [Conn.Send]. Reading is stateless here; package mesh/inbox keeps the
// buffer. docs/architecture.md has the streams and the reasons for them.
package mesh

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

const (
	// patience is how long a call rides out a broker that is away.
	patience = 5 * time.Second
	// attemptTimeout is when an unanswered request is taken for lost and sent again.
	attemptTimeout = 2 * time.Second
	retryPause     = 20 * time.Millisecond
)

// Options says how to reach the broker, and as whom.
type Options struct {
	Credential
	Route
	// Invited says that the credential is an invitation's, so a lasting refusal means that it was revoked.
	// One made from the keys is refused only until the next command gives the broker its space again.
	Invited bool
	// MakeRoom, if set, removes read mail from another agent's full mailbox
	// and reports whether there was any.
	MakeRoom func(ctx context.Context, agent string) (bool, error)
	// UnreadHolds, if set, is Conn.UnreadHolds for another agent.
	UnreadHolds func(ctx context.Context, agent string) (map[string]bool, error)
	// SetCaps, if set, caps the streams of the space that have no cap yet.
	SetCaps func(context.Context) error
	// MakeFiles, if set, creates the agent's stream for artifacts, which most agents never need.
	MakeFiles func(context.Context) error
	Log       *slog.Logger
}

// Conn is one agent's connection. It is safe for concurrent use.
type Conn struct {
	opts Options
	// credential is that of opts, until Reissue replaces it.
	credential atomic.Pointer[Credential]
	nc         *nats.Conn
	js         jetstream.JetStream
	skew       atomic.Int64 // the broker's clock less ours
	link       atomic.Pointer[link]
	// dialErr is why the broker cannot be reached just now.
	dialErr atomic.Pointer[error]
	watch   atomic.Pointer[Watch]

	// clustered says that a read may come from a replica that lags, and that news may be lost.
	clustered bool
	// shutOut is set, and revoked ends, once the broker has refused the credential for good.
	shutOut  atomic.Bool
	revoked  context.Context
	revoke   context.CancelFunc
	refusals refusals

	known  sync.Map // directory subjects seen to exist
	absent *absences
	notes  notes
	card   cardState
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

// Connect dials the broker. The connection then mends itself until it is closed.
func Connect(opts Options) (*Conn, error) {
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	c := &Conn{opts: opts, absent: new(absences)}
	c.revoked, c.revoke = context.WithCancel(context.Background())
	c.credential.Store(&opts.Credential)
	c.relink()
	nc, err := nats.Connect("",
		nats.Name(opts.Agent), nats.UserJWT(c.token, c.sign),
		nats.CustomInboxPrefix(wire.Replies(opts.Agent)),
		nats.SetCustomDialer(dialer{c}), nats.SkipHostLookup(), nats.Timeout(patience),
		nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(), nats.CustomReconnectDelay(reconnectDelay),
		// A send that was reported as failed must not go out later from a buffer.
		nats.ReconnectBufSize(-1), nats.FlusherTimeout(attemptTimeout),
		nats.DisconnectErrHandler(func(*nats.Conn, error) { c.relink() }),
		nats.ReconnectHandler(func(*nats.Conn) { c.refusals.reset(); c.missed() }),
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
	err = errors.Join(err, checkServer(nc.ConnectedServerVersion()), c.absent.listen(nc))
	if err != nil {
		nc.Close()
		return nil, err
	}
	return c, nil
}

func reconnectDelay(attempt int) time.Duration {
	return min(time.Duration(attempt)*retryPause, 500*time.Millisecond)
}

func (c *Conn) relink() {
	ctx, drop := context.WithCancel(context.Background())
	if old := c.link.Swap(&link{Context: ctx, drop: drop}); old != nil {
		old.drop()
	}
}

func (c *Conn) onError(nc *nats.Conn, _ *nats.Subscription, err error) {
	if errors.Is(err, nats.ErrSlowConsumer) {
		c.missed()
		return
	}
	if refused(err) {
		c.onRefusal(nc, err)
		return
	}
	c.opts.Log.Warn("broker error", "err", err)
}

// Clustered reports whether the broker is one of a cluster.
func (c *Conn) Clustered() bool { return c.clustered }

// Agent returns the name that this connection acts under.
func (c *Conn) Agent() string { return c.opts.Agent }

// Space returns the name of the agent's space.
func (c *Conn) Space() string { return c.opts.Space }

// JetStream returns the underlying client, for packages admin and observe.
func (c *Conn) JetStream() jetstream.JetStream { return c.js }

// Now is the time by the broker's clock, which stamps every message.
func (c *Conn) Now() time.Time { return time.Now().Add(time.Duration(c.skew.Load())) }

// Flush returns once the broker has taken in all that was sent to it, and all
// that it had sent by then has arrived.
func (c *Conn) Flush(ctx context.Context) error { return c.retry(ctx, c.nc.FlushWithContext) }

// Close ends the connection, after writing out what was sent without waiting.
func (c *Conn) Close() {
	c.writeNotes()
	c.nc.Close()
}

// retry runs attempt until it gives anything but a passing fault, or patience runs out.
func (c *Conn) retry(ctx context.Context, attempt func(context.Context) error) error {
	began := time.Now()
	giveUp := began.Add(patience)
	for {
		link := c.link.Load()
		try, cancel := context.WithTimeout(link, min(attemptTimeout, time.Until(giveUp)))
		unhook := context.AfterFunc(ctx, cancel)
		err := attempt(try)
		unhook()
		cancel()
		switch {
		case err == nil || !passing(err):
			return err
		case ctx.Err() != nil:
			return ctx.Err()
		case c.shutOut.Load():
			return c.denied()
		case c.nc.IsClosed() || time.Until(giveUp) < retryPause:
			return c.unreachable(err)
		case link.Err() != nil || !c.nc.IsConnected():
			began = time.Now() // the next server gets its own time
		case c.clustered && time.Since(began) >= attemptTimeout:
			// This server may be cut off from the others. Calls that fail
			// together move on once, or they would come round to it again.
			link.leave.Do(func() { _ = c.nc.ForceReconnect() })
		}
		time.Sleep(retryPause)
	}
}

func passing(err error) bool {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return slices.Contains(passingCodes, api.ErrorCode)
	}
	if _, ok := errors.AsType[*net.OpError](err); ok {
		return true
	}
	return slices.ContainsFunc(passingErrors, func(e error) bool { return errors.Is(err, e) })
}

// A write in flight is no conflict yet: it is lost if its leader is.
var passingCodes = []jetstream.ErrorCode{errUnavailable, errNotLeader, errStreamOffline, errDuplicateInFlight, errRivalInFlight}

var passingErrors = []error{
	context.Canceled, context.DeadlineExceeded, nats.ErrTimeout, nats.ErrNoResponders, nats.ErrDisconnected,
	nats.ErrReconnectBufExceeded, nats.ErrConnectionClosed, nats.ErrConnectionReconnecting, jetstream.ErrNoStreamResponse,
}

// JetStream error codes that nats.go does not name.
const (
	errUnavailable       jetstream.ErrorCode = 10008
	errNotLeader         jetstream.ErrorCode = 10009
	errStreamOffline     jetstream.ErrorCode = 10118
	errNoSuchSequence    jetstream.ErrorCode = 10043
	errDeleteFailed      jetstream.ErrorCode = 10057
	errStoreFailed       jetstream.ErrorCode = 10077
	errDuplicateInFlight jetstream.ErrorCode = 10158
	errRivalInFlight     jetstream.ErrorCode = 10164
)

func (c *Conn) unreachable(err error) error {
	if c.shutOut.Load() {
		return c.denied()
	}
	if why := c.dialErr.Load(); why != nil && *why != nil {
		return message.Unreachable.Errorf("the broker is unreachable: %w", *why)
	}
	if c.refusals.any() {
		return message.Unreachable.Errorf("the broker is unreachable: for now it refuses the credential of %s", c.Agent())
	}
	return message.Unreachable.Errorf("the broker is unreachable: it does not answer (%w)", err)
}
