package admin

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/meshmail/meshmail/mesh/artifact"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/mesh/task"
)

// Loss is what forgetting an agent would destroy that someone may still want.
type Loss struct {
	Unread int `json:"unread"`
	// Attached counts its artifacts that others' unread mail, or open requests, carry.
	Attached int `json:"attached"`
	// read is the mail that it has read.
	read feed.Spans
}

// None reports whether nothing would be lost.
func (l Loss) None() bool { return l.Unread == 0 && l.Attached == 0 }

// Loss fails unless the agent exists and is not running.
func (o *Operator) Loss(ctx context.Context, agent string) (loss Loss, err error) {
	if err := o.require(ctx, message.DM, agent); err != nil {
		return loss, err
	}
	if err := o.As(agent).Directory.CheckName(ctx); errors.Is(err, message.Conflict) {
		return loss, message.Conflict.Errorf("%s is running: stop it, or revoke it, first", agent)
	} else if err != nil {
		return loss, err
	}
	position, _, positionErr := o.Feeds.LoadPosition(ctx, agent)
	box, err := o.Feeds.Extent(ctx, feed.Mailbox(agent))
	if err = errors.Join(err, positionErr); err != nil {
		return loss, err
	}
	loss.read = position.Track(feed.MailTrack).Done
	loss.Unread = loss.read.Gaps(box.First-1, box.Last).Len()
	loss.Attached, err = artifact.NewStore(o.As(agent)).Needed(ctx)
	return loss, err
}

// Forget removes an agent with its mail, history and artifacts, and ends its requests, open or dead.
// It fails if more would be lost than was agreed to. What it sent to others stays.
func (o *Operator) Forget(ctx context.Context, agent string, agreed Loss) error {
	unlock, err := o.keys.lock()
	if err != nil {
		return err
	}
	defer unlock()
	now, err := o.Loss(ctx, agent)
	if err != nil {
		return err
	} else if now.Unread > agreed.Unread {
		return message.Conflict.Errorf("more mail has just come for %s, so nothing was done", agent)
	}
	if err := cmp.Or(o.cancelAll(ctx, agent), o.Store.Purge(ctx, wire.Directory, wire.Shared("*", "*", agent), 0)); err != nil {
		return err
	}
	var streams []string
	for _, kind := range slices.Backward(wire.Kinds) {
		if kind.Entry == "" || kind.Entry == wire.RoleEntry {
			continue
		}
		if err := o.Store.Purge(ctx, wire.Directory, wire.Entry(kind.Entry, agent), 0); err != nil {
			return err
		}
		streams = append(streams, kind.Name+agent)
	}
	last, err := o.closeMailbox(ctx, agent)
	if err != nil {
		return err
	}
	err = o.As(agent).Mail.Abandon(ctx, now.read)
	// This stays behind for firstSeq, in the directory too because positions are not synced.
	var position feed.Position
	position.Track(feed.MailTrack).Done.Add(0, last+inFlight)
	for _, subject := range []string{wire.Entry(wire.ForgottenEntry, agent), wire.Position(agent)} {
		if err == nil {
			_, err = o.Store.Put(ctx, subject, position)
		}
	}
	for _, stream := range slices.Backward(streams) {
		if err == nil {
			err = o.removeStream(ctx, stream)
		}
	}
	return err
}

// inFlight is more than the sends that a broker can still store after their mailbox is closed.
const inFlight = 1 << 12

// closedTo is the only sender of a closed mailbox. No agent can have that name.
const closedTo = "CLOSED"

// closeMailbox stops a mailbox from taking mail, and returns its last sequence. Provision opens it again.
func (o *Operator) closeMailbox(ctx context.Context, agent string) (uint64, error) {
	box, err := o.ownStream(ctx, wire.MailStream(agent))
	if err != nil {
		return 0, err
	}
	subject := wire.Mail(agent, closedTo)
	box.Config.Subjects = []string{subject}
	if _, err := o.Store.JetStream().UpdateStream(ctx, box.Config); err != nil {
		return 0, err
	}
	// The mailbox takes writes in order, so its refusal of this one comes after those that were queued.
	_, err = o.Store.JetStream().Publish(ctx, subject, nil, jetstream.WithExpectLastSequence(math.MaxInt64))
	if _, refused := errors.AsType[*jetstream.APIError](err); !refused && err != nil {
		return 0, err
	}
	extent, err := o.Feeds.Extent(ctx, feed.Mailbox(agent))
	return extent.Last, err
}

func (o *Operator) cancelAll(ctx context.Context, agent string) error {
	roles, err := o.Directory.RoleNames(ctx)
	var dead []task.Request
	for _, role := range roles {
		_, _, cancelErr := o.As(agent).Tasks.CancelAll(ctx, role)
		err = errors.Join(err, cancelErr, o.Tasks.DeadLetters(ctx, role, func(letter task.Request) { dead = append(dead, letter) }))
	}
	for _, letter := range dead {
		if letter.From == agent {
			err = errors.Join(err, o.Tasks.Discard(ctx, letter))
		}
	}
	return err
}

// ClearSpace removes a space's channels, posts, roles and requests, once its agents are forgotten.
// The empty streams stay, so that a space of the same name goes on from their last ids.
func (o *Operator) ClearSpace(ctx context.Context) error {
	streams, err := o.Store.Streams(ctx, "")
	for _, subject := range []string{wire.Entry(wire.ChannelEntry, "*"), wire.Entry(wire.RoleEntry, "*"), wire.Shared("*", "*", "*")} {
		err = errors.Join(err, o.Store.Purge(ctx, wire.Directory, subject, 0))
	}
	for _, s := range streams {
		if !isA(s.Config.Name, wire.Directory, wire.Positions) {
			err = errors.Join(err, o.Store.Purge(ctx, s.Config.Name, "", 0))
		}
	}
	return err
}
