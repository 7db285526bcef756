package admin

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// apart is the distance between the sequences of two streams whose names have one hash.
const apart = 1 << 32

// firstSeq returns where a new stream starts, so that its ids are none that the space has
// given out or will. It marks what a mailbox skips as read, or that would count as unread mail.
func (o *Operator) firstSeq(ctx context.Context, stream string) (uint64, error) {
	if !wire.GivesIDs(stream) || stream == wire.Posts {
		return 0, nil
	}
	var last uint64
	var err error
	agent, isMailbox := strings.CutPrefix(stream, wire.MailStream(""))
	if isMailbox {
		last, err = o.lastGiven(ctx, agent) // a name that was forgotten goes on from there
	}
	if last == 0 && err == nil {
		last, err = o.unusedSeq(ctx, stream)
	}
	if last == 0 || err != nil {
		return 0, err
	}
	if isMailbox {
		err = o.As(agent).Feeds.ChangePosition(ctx, func(p *feed.Position) { p.Track(feed.MailTrack).Done.Add(0, last) })
	}
	return last + 1, err
}

// lastGiven returns the last sequence of a mailbox that is gone, or 0 if there was none.
func (o *Operator) lastGiven(ctx context.Context, agent string) (uint64, error) {
	position, _, err := o.Feeds.LoadPosition(ctx, agent)
	if err != nil {
		return 0, err
	}
	left, err := o.Feeds.PositionLeftBehind(ctx, agent)
	return max(position.Track(feed.MailTrack).Done.Skip(0), left.Track(feed.MailTrack).Done.Skip(0)), err
}

// unusedSeq returns a sequence after which no other stream with the same hash gives ids.
func (o *Operator) unusedSeq(ctx context.Context, stream string) (uint64, error) {
	directory, err := o.ownStream(ctx, wire.Directory)
	if err != nil {
		return 0, err
	}
	rivals, err := o.sameHash(ctx, stream)
	if err != nil {
		return 0, err
	}
	last := floorOf(directory.Config)
	for _, rival := range rivals {
		var theirs uint64
		info, err := o.ownStream(ctx, rival)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			theirs, err = o.lastGiven(ctx, strings.TrimPrefix(rival, wire.MailStream("")))
		} else if err == nil {
			theirs = info.State.LastSeq
		}
		if err != nil {
			return 0, err
		}
		last = max(last, theirs+apart)
	}
	if len(rivals) > 0 && last > message.MaxSeq-apart {
		return 0, message.Invalid.Errorf("the ids of %s would be those of %s: choose another name", stream, rivals[0])
	}
	return last, nil
}

func floorOf(directory jetstream.StreamConfig) uint64 {
	floor, _ := strconv.ParseUint(directory.Metadata[wire.FloorKey], 10, 64)
	return floor
}

// sameHash returns the other streams, forgotten mailboxes included, whose ids start as this one's do.
func (o *Operator) sameHash(ctx context.Context, stream string) (rivals []string, err error) {
	hash := message.StoreOf(stream)
	consider := func(name string) {
		if name != stream && wire.GivesIDs(name) && message.StoreOf(name) == hash {
			rivals = append(rivals, name)
		}
	}
	names := o.Store.JetStream().StreamNames(ctx)
	for name := range names.Name() {
		consider(name)
	}
	agents, err := o.Feeds.AgentsWithPositions(ctx)
	for _, agent := range agents {
		consider(wire.MailStream(agent))
	}
	return rivals, errors.Join(err, names.Err())
}
