package mail

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
)

// ensureCaps has the streams capped if they were made without, unless the broker lately had no room for more caps.
func (c *Client) ensureCaps(ctx context.Context, posts, box store.StreamInfo) {
	capacity := wire.CapacityOf(posts.Config)
	due := capacity.Disk == 0 || box.Config.MaxBytes <= 0
	if capacity.Budget > 0 { // the broker's limit may since have been raised
		due = c.store.Now().Sub(capacity.Measured).Abs() > time.Hour || !c.store.Clustered() && capacity.Server != c.store.Signals.ServerID()
	}
	if !due || c.store.Privileged.SetCaps == nil {
		return
	}
	if err := c.store.Privileged.SetCaps(ctx); err != nil && ctx.Err() == nil {
		c.store.Log.Warn("the space's streams could not be capped", "err", err)
	}
}

// An invited sender may not touch another's mailbox, so it asks the owner to make room.
// Both ways go by wire.Pong, which every invitation allows.
const (
	roomAsked    = "room"
	roomAnswered = "made"
	// roomMade is the answer that says to send again. Any other says that no read mail is left.
	roomMade = "yes"
)

// freeRoom has read mail removed from an agent's full mailbox, and reports whether there was any.
func (c *Client) freeRoom(ctx context.Context, agent string) (bool, error) {
	switch {
	case c.store.Privileged.MakeRoom != nil:
		return c.store.Privileged.MakeRoom(ctx, agent)
	case agent == c.store.Agent():
		return c.MakeRoom(ctx, agent)
	}
	answers := make(chan *store.Signal, 1)
	sub, err := c.store.Signals.Listen(wire.Pong(c.store.Agent(), roomAnswered, rand.Text()), answers)
	if err != nil {
		return false, err
	}
	defer func() { _ = sub.Unsubscribe() }()
	if err := c.store.Signals.Send(wire.Pong(agent, roomAsked, c.store.Agent()), sub.Subject, nil); err != nil {
		return false, err
	}
	select {
	case answer := <-answers:
		return string(answer.Data) == roomMade, nil // an owner that is not running makes none
	case <-time.After(c.store.Patience()):
	case <-ctx.Done():
	}
	return false, ctx.Err()
}

// serveRoom answers freeRoom from now until the connection closes. It can be repeated.
func (c *Client) serveRoom() error {
	subject := wire.Pong(c.store.Agent(), roomAsked, "*")
	if c.servesRoom.Swap(true) {
		return nil
	}
	sub, err := c.store.Signals.Handle(subject, func(m *store.Signal) {
		// The asker chose the reply subject, and must not have this agent publish anywhere else.
		if m.Reply != wire.Pong(wire.FromEnd(m.Subject, 0), roomAnswered, wire.FromEnd(m.Reply, 0)) {
			return
		}
		var answer []byte
		if c.yieldRoom(context.Background()) {
			answer = []byte(roomMade)
		}
		_ = m.Respond(answer) // the asker stops waiting by itself
	})
	if err != nil {
		c.servesRoom.Store(false)
		return err
	}
	return sub.SetPendingLimits(1024, store.PageBytes)
}

// yieldRoom reports whether a refused sender should try again. Any member can ask, so history goes only from a mailbox that can be full.
func (c *Client) yieldRoom(ctx context.Context) bool {
	box, err := c.store.Info(ctx, wire.MailStream(c.store.Agent()))
	if err != nil {
		return false
	}
	limits, held := box.Config, box.State
	if int64(held.Msgs) < limits.MaxMsgsPerSubject && (limits.MaxBytes <= 0 || int64(held.Bytes)+2*wire.MaxRecord <= limits.MaxBytes) {
		return true
	}
	made, _ := c.MakeRoom(ctx, c.store.Agent())
	return made
}
