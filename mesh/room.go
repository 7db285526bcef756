package mesh

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// ensureCaps has the streams capped if they were made without, unless the broker lately had no room for more caps.
func (c *Conn) ensureCaps(ctx context.Context, posts, box jetstream.StreamConfig) {
	capacity := wire.CapacityOf(posts)
	due := capacity.Disk == 0 || box.MaxBytes <= 0
	if capacity.Budget > 0 { // the broker's limit may since have been raised
		due = c.Now().Sub(capacity.Measured).Abs() > time.Hour || !c.clustered && capacity.Server != c.nc.ConnectedServerId()
	}
	if !due || c.opts.SetCaps == nil {
		return
	}
	if err := c.opts.SetCaps(ctx); err != nil && ctx.Err() == nil {
		c.opts.Log.Warn("the space's streams could not be capped", "err", err)
	}
}

// byteLimit is the cap, if known, at which a stream refused a message.
type byteLimit int64

func (n byteLimit) Error() string {
	if n == 0 {
		return "its limit in bytes"
	}
	return fmt.Sprintf("its limit of %d MiB", n>>20)
}

// nameCap turns a stream's refusal at its cap into an error that says what the cap is. Other errors pass.
func (c *Conn) nameCap(ctx context.Context, stream string, err error) error {
	if !errors.Is(err, message.Full) || !strings.Contains(err.Error(), "maximum bytes") {
		return err
	}
	posts, _ := c.info(ctx, wire.Posts) // without it the limit has no figure
	return message.Full.Errorf("%w", byteLimit(wire.CapacityOf(posts.Config).Cap(stream)))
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
func (c *Conn) freeRoom(ctx context.Context, agent string) (bool, error) {
	switch {
	case c.opts.MakeRoom != nil:
		return c.opts.MakeRoom(ctx, agent)
	case agent == c.Agent():
		return c.MakeRoom(ctx, agent)
	}
	answers, err := c.nc.SubscribeSync(wire.Pong(c.Agent(), roomAnswered, rand.Text()))
	if err != nil {
		return false, c.unreachable(err)
	}
	defer func() { _ = answers.Unsubscribe() }()
	if err := c.nc.PublishRequest(wire.Pong(agent, roomAsked, c.Agent()), answers.Subject, nil); err != nil {
		return false, c.unreachable(err)
	}
	wait, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	answer, err := answers.NextMsgWithContext(wait)
	return err == nil && string(answer.Data) == roomMade, ctx.Err() // an owner that is not running makes none
}

// serveRoom answers freeRoom from now until the connection closes. It can be repeated.
func (c *Conn) serveRoom() error {
	subject := wire.Pong(c.Agent(), roomAsked, "*")
	if _, serving := c.known.LoadOrStore(subject, true); serving {
		return nil
	}
	sub, err := c.nc.Subscribe(subject, func(m *nats.Msg) {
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
		c.known.Delete(subject)
		return c.unreachable(err)
	}
	return sub.SetPendingLimits(1024, pageBytes)
}

// yieldRoom reports whether a refused sender should try again. Any member can ask, so history goes only from a mailbox that can be full.
func (c *Conn) yieldRoom(ctx context.Context) bool {
	box, err := c.info(ctx, wire.MailStream(c.Agent()))
	if err != nil {
		return false
	}
	limits, held := box.Config, box.State
	if int64(held.Msgs) < limits.MaxMsgsPerSubject && (limits.MaxBytes <= 0 || int64(held.Bytes)+2*wire.MaxRecord <= limits.MaxBytes) {
		return true
	}
	made, _ := c.MakeRoom(ctx, c.Agent())
	return made
}
