package store

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/message"
)

const (
	// awayPatience is how long a call waits for a broker that cannot be reached.
	awayPatience = 5 * time.Second
	// electionPatience is how long it waits while a cluster's servers answer. They call an
	// election after up to nine seconds of a leader's silence, and as long again after a split vote.
	electionPatience = 25 * time.Second
	// attemptTimeout is when an unanswered request is taken for lost and sent again.
	attemptTimeout = 2 * time.Second
)

// Tries is the pace of every retry: one try at once, then more after growing pauses, for as long as limit.
//
//	for range store.Tries(time.Second) { if found() { break } }
func Tries(limit time.Duration) func(try func() bool) {
	return func(try func() bool) {
		giveUp := time.Now().Add(limit)
		for pause := time.Millisecond; try() && time.Until(giveUp) > pause; pause = min(2*pause, 50*time.Millisecond) {
			time.Sleep(pause)
		}
	}
}

// Patience is the longest that one call keeps trying.
func (c *Conn) Patience() time.Duration {
	if c.clustered {
		return electionPatience
	}
	return awayPatience
}

// retry runs attempt until it gives anything but a passing fault, or patience runs out.
func (c *Conn) retry(ctx context.Context, attempt func(context.Context) error) (err error) {
	onServer := time.Now()
	connected, giveUp := onServer, onServer.Add(c.Patience())
	for range Tries(c.Patience()) {
		link, wasConnected := c.link.Load(), c.nc.IsConnected()
		try, cancel := context.WithTimeout(link, min(attemptTimeout, time.Until(giveUp)))
		unhook := context.AfterFunc(ctx, cancel)
		err = attempt(try)
		unhook()
		cancel()
		if err == nil || !passing(err) {
			return err
		} else if wasConnected { // even if it no longer is: another call may have moved on to the next server
			connected = time.Now()
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case c.nc.IsClosed() || time.Since(connected) > awayPatience:
			return c.unreachable(err)
		case link.Err() != nil || !c.nc.IsConnected():
			onServer = time.Now() // the next server gets its own time
		case c.clustered && time.Since(onServer) >= attemptTimeout:
			// This server may be cut off from the others. Calls that fail
			// together move on once, or they would come round to it again.
			link.leave.Do(func() { _ = c.nc.ForceReconnect() })
		}
	}
	return c.unreachable(err)
}

// Administer is retry for work on streams, which takes several requests and must stay on one server. A cluster
// that has just started fails such work in many ways. A lone broker does so only while it opens an account's streams.
func (c *Conn) Administer(ctx context.Context, work func(context.Context) error) (err error) {
	for range Tries(c.Patience() + awayPatience) {
		if !c.clustered {
			if err = work(ctx); !isAny(err, nats.ErrNoResponders, jetstream.ErrJetStreamNotEnabledForAccount, jetstream.ErrStreamNameAlreadyInUse) {
				return err
			}
			continue
		}
		try, cancel := context.WithTimeout(ctx, 3*time.Second)
		err = work(try)
		if cancel(); err == nil || errors.Is(err, message.Invalid) || ctx.Err() != nil {
			return err
		}
	}
	if c.clustered {
		return message.Unreachable.Errorf("the cluster has not answered for half a minute, so most of its nodes may be down: %w", err)
	}
	return err
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

func passing(err error) bool {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		// A write in flight is no conflict yet: it is lost if its leader is.
		return slices.Contains([]jetstream.ErrorCode{errUnavailable, errNotLeader, errStreamOffline, errDuplicateInFlight, errRivalInFlight}, api.ErrorCode)
	}
	_, network := errors.AsType[*net.OpError](err)
	return network || isAny(err, context.Canceled, context.DeadlineExceeded, nats.ErrTimeout, nats.ErrNoResponders, nats.ErrDisconnected,
		nats.ErrReconnectBufExceeded, nats.ErrConnectionClosed, nats.ErrConnectionReconnecting, jetstream.ErrNoStreamResponse)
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

// unreachable says why a call got no answer. It is nil if err is.
func (c *Conn) unreachable(err error) error {
	switch why := c.dialErr.Load(); {
	case err == nil:
		return nil
	case c.revoked.Err() != nil:
		return c.denied()
	case why != nil && *why != nil:
		return message.Unreachable.Errorf("the broker is unreachable: %w", *why)
	case c.refusals.any():
		return message.Unreachable.Errorf("the broker is unreachable: for now it refuses the credential of %s", c.Agent())
	}
	return message.Unreachable.Errorf("the broker is unreachable: it does not answer (%w)", err)
}
