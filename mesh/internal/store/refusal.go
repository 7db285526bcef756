package store

import (
	"context"
	"errors"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/meshmail/meshmail/mesh/message"
)

// refusalRounds is how many times each server is tried before refusals count as lasting.
// At the pace of reconnectDelay that is about 20 seconds.
const refusalRounds = 50

// refusals tells a lasting refusal from a passing one. The broker says "revoked" only to a
// connection that is open at the time. Later it answers just as does a node that has yet to hear
// of the space, so only a refusal that goes on, and comes from most servers, is believed.
type refusals struct {
	mu             sync.Mutex
	dials, refused int
}

func (r *refusals) dialed() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.refused > 0 {
		r.dials++
	}
}

// add counts one refusal by one of so many servers.
func (r *refusals) add(servers int) (first, lasting bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.refused++; r.dials < refusalRounds*servers {
		return r.refused == 1, false
	}
	// Over half, with room for the count to have begun and ended within a round.
	lasting = 2*(r.refused-servers) > r.dials
	r.dials, r.refused = 0, 1
	return false, lasting
}

func (r *refusals) any() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.refused > 0
}

func (r *refusals) reset() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dials, r.refused = 0, 0
}

func refused(err error) bool {
	return errors.Is(err, nats.ErrAuthorization) || errors.Is(err, nats.ErrAuthRevoked) || errors.Is(err, nats.ErrAuthExpired)
}

func (c *Conn) onRefusal(nc *nats.Conn, err error) {
	first, lasting := c.refusals.add(max(1, len(c.opts.Servers)))
	if errors.Is(err, nats.ErrAuthRevoked) || lasting && c.opts.Invited {
		c.revoke()
		nc.Close()
		c.Signals.missed() // a read that waits looks again, and so fails
	} else if first {
		c.Log.Warn("the broker refuses the credential; trying again", "err", err)
	}
}

// OnRevoked calls tell, in a goroutine of its own, once the broker has refused the credential
// for good. From then on every call fails with the same error, which is a message.Denied.
func (c *Conn) OnRevoked(tell func(error)) {
	context.AfterFunc(c.revoked, func() { tell(c.denied()) })
}

func (c *Conn) denied() error {
	return message.Denied.Errorf("the broker no longer takes the credential of %s: it was revoked, or the mesh was replaced. Ask for a new invitation", c.Agent())
}
