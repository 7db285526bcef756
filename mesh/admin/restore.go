package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// Restore fills a space in which nothing has been sent. If it fails, the space is left empty.
func (o *Operator) Restore(ctx context.Context, b *Backup) (_ Contents, err error) {
	if b.Seal != "" && b.Seal != o.seal() {
		return Contents{}, message.Denied.Errorf("the backup's private channels open only under its own keys and name: copy its home's keys folder into a new home, and restore there with --space %s", message.Quote(b.Space))
	}
	unlock, err := o.keys.lock() // no agent of this home is set up meanwhile
	if err != nil {
		return Contents{}, err
	}
	defer unlock()
	if err := cmp.Or(o.checkUnused(ctx, b), o.checkRoom(b)); err != nil {
		return Contents{}, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, o.empty(context.WithoutCancel(ctx)))
		}
	}()
	if err := o.empty(ctx); err != nil {
		return Contents{}, err
	}
	var directory snapshot
	skipped := map[string]feed.Span{}
	for _, s := range b.Streams {
		name, skip := s.Config.Name, uint64(0)
		if name == wire.Directory {
			directory = s
			continue
		} else if wire.GivesIDs(name) {
			skip = newSkip()
		}
		if skipped[name] = (feed.Span{After: s.State.LastSeq, UpTo: s.State.LastSeq + skip}); name == wire.Posts && s.State.Msgs == 0 {
			wire.SetRemoved(&s.Config, wire.FirstKept(&jetstream.StreamInfo{Config: s.Config, State: s.State}), skipped[name].UpTo+1)
		}
		if err := o.restore(ctx, b, s, skip); err != nil {
			return Contents{}, fmt.Errorf("stream %s: %w", name, err)
		}
	}
	if err := o.reconcile(ctx, skipped); err != nil {
		return Contents{}, err
	}
	// The directory goes last: until it is there, no agent can enter.
	directory.Config.Metadata = maps.Clone(directory.Config.Metadata)
	directory.Config.Metadata[wire.FloorKey] = wire.Token(floorOf(directory.Config) + newSkip())
	if err := o.restore(ctx, b, directory, 0); err != nil {
		return Contents{}, fmt.Errorf("stream %s: %w", wire.Directory, err)
	}
	_, _, err = o.provisionSpace(ctx, 0) // which sets the caps, and adds what a later version has
	return b.contents(), err
}

// newSkip returns how many sequences a restored stream skips: more than it is likely to have used since
// the backup. The number is random, so that two restores of one backup do not give out the same ids either.
func newSkip() uint64 { return 1<<24 + rand.Uint64N(1<<26) }

// reconcile makes positions and logs agree with the streams that were restored, and with what those skipped.
func (o *Operator) reconcile(ctx context.Context, skipped map[string]feed.Span) error {
	positions, err := o.Feeds.Positions(ctx)
	if err != nil {
		return err
	}
	for stream := range skipped {
		if agent, ok := strings.CutPrefix(stream, wire.MailStream("")); ok {
			if _, has := positions[agent]; !has { // it has read nothing
				positions[agent] = feed.Position{}
			}
		} else if role, ok := strings.CutPrefix(stream, wire.RoleStream("")); ok {
			hasLog := func(agent string) bool { _, has := skipped[wire.LogStream(agent)]; return has }
			if err := o.Tasks.LogRequests(ctx, role, hasLog); err != nil {
				return err
			}
		}
	}
	for agent := range positions {
		if err := o.As(agent).Feeds.ChangePosition(ctx, func(p *feed.Position) {
			mail := &p.Track(feed.MailTrack).Done
			gap, exists := skipped[wire.MailStream(agent)]
			if !exists { // it was forgotten, and its name may have been used again since
				gap.UpTo = mail.Skip(0) + newSkip()
			}
			mail.Add(gap.After, gap.UpTo)
			for name, track := range p.Tracks {
				if strings.HasPrefix(name, "#") { // a channel's
					track.Done.Add(skipped[wire.Posts].After, skipped[wire.Posts].UpTo)
				}
			}
		}); err != nil {
			return err
		}
	}
	return nil
}

// checkRoom refuses a backup that would fill the disk. A small file can unpack to any size.
func (o *Operator) checkRoom(b *Backup) error {
	var mib float64
	for _, s := range b.Streams {
		mib += float64(s.State.Bytes) / (1 << 20)
	}
	if _, free, known := o.disk(); known && mib > float64(free>>20) {
		return message.Full.Errorf("the backup holds %.0f MiB, and the broker's disk has %d MiB free", mib, free>>20)
	}
	return nil
}

func (o *Operator) checkUnused(ctx context.Context, b *Backup) error {
	streams, err := o.Store.Streams(ctx, "")
	if !slices.ContainsFunc(streams, func(s *jetstream.StreamInfo) bool { return s.Config.Name == wire.Directory }) {
		return err // it is new, or a restore was killed
	}
	if slices.ContainsFunc(streams, func(s *jetstream.StreamInfo) bool {
		return s.State.LastSeq >= max(1, s.Config.FirstSeq) && !isA(s.Config.Name, wire.Directory, wire.Positions)
	}) {
		return message.Conflict.Errorf("space %s already has messages, which a restore would replace: give another --space or --home", o.Space())
	}
	for _, s := range streams {
		if !b.Streams.has(s.Config.Name) {
			_, name, _ := strings.Cut(s.Config.Name, "_")
			return message.Conflict.Errorf("space %s has set up %s, which the backup lacks: restore before anyone is invited, or forget that agent first", o.Space(), name)
		}
	}
	peers, err := o.Directory.Roster(ctx)
	if i := slices.IndexFunc(peers, func(p directory.Peer) bool { return p.Online }); i >= 0 {
		return message.Conflict.Errorf("%s is running in space %s: stop it first", peers[i].Name, o.Space())
	}
	return err
}

func (o *Operator) empty(ctx context.Context) error {
	streams, err := o.Store.Streams(ctx, "")
	for _, s := range streams {
		err = errors.Join(err, o.Store.JetStream().DeleteStream(ctx, s.Config.Name))
	}
	return err
}

func (o *Operator) restore(ctx context.Context, b *Backup, s snapshot, skip uint64) error {
	o.SetReplicas(&s.Config)
	to, err := o.beginRestore(ctx, s)
	if err != nil {
		return err
	}
	// The broker syncs each message, and gives up if one block takes it five seconds. So the blocks are made small.
	blocks := s2.NewWriter(to, s2.WriterBlockSize(16<<10), s2.WriterConcurrency(1))
	_, err = b.copy(blocks, s.Config.Name, skip)
	if err = cmp.Or(err, blocks.Close()); err != nil {
		return err
	}
	if _, err := to.Write(nil); err != nil { // which ends it
		return err
	}
	// Until a second replica has it, a read could find it empty.
	return o.Store.Administer(ctx, func(ctx context.Context) error {
		stream, err := o.Store.JetStream().Stream(ctx, s.Config.Name)
		if err != nil || !o.Clustered() {
			return err
		}
		if cluster := stream.CachedInfo().Cluster; cluster == nil || cluster.Leader == "" || slices.ContainsFunc(cluster.Replicas, func(p *jetstream.PeerInfo) bool { return !p.Current && !p.Offline }) {
			return errors.New("its replicas have not caught up")
		}
		return nil
	})
}

// errNameInUse is JetStream's code for a restore onto a stream that exists.
const errNameInUse jetstream.ErrorCode = 10130

func (o *Operator) beginRestore(ctx context.Context, s snapshot) (*upload, error) {
	name, to := s.Config.Name, &upload{ctx: ctx, o: o}
	if err := o.Store.Administer(ctx, func(ctx context.Context) error {
		if _, err := o.ownStream(ctx, name); !errors.Is(err, jetstream.ErrStreamNotFound) {
			return cmp.Or(err, errors.New("it is still being removed"))
		}
		return nil
	}); err != nil {
		return nil, err
	}
	request, _ := json.Marshal(s)
	return to, o.Store.Administer(ctx, func(ctx context.Context) error {
		err := o.transfer(ctx, "$JS.API.STREAM.RESTORE."+name, request, to)
		if api, ok := errors.AsType[*jetstream.APIError](err); ok && api.ErrorCode == errNameInUse {
			// The name was free, so this is an earlier try whose answer came too late.
			return errors.Join(err, o.Store.JetStream().DeleteStream(ctx, name))
		}
		return err
	})
}

// upload hands the broker a snapshot, chunk by chunk.
type upload struct {
	ctx     context.Context
	o       *Operator
	Subject string `json:"deliver_subject"`
}

func (u *upload) Write(chunk []byte) (int, error) {
	return len(chunk), u.o.transfer(u.ctx, u.Subject, chunk, nil)
}
