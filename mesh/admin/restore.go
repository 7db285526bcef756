package admin

import (
	"archive/zip"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// Backup is a backup file that has been checked from end to end.
type Backup struct {
	*zip.ReadCloser
	manifest
}

// OpenBackup checks a file that Operator.Backup wrote.
func OpenBackup(path string) (*Backup, error) {
	archive, err := zip.OpenReader(path)
	if _, unread := errors.AsType[*fs.PathError](err); unread {
		return nil, err
	}
	b := &Backup{ReadCloser: archive}
	if err == nil {
		if err = b.check(); err == nil {
			return b, nil
		}
		_ = archive.Close()
	}
	if errors.Is(err, wire.ErrNewer) {
		return nil, message.Invalid.Errorf("%s was %w", path, err)
	}
	return nil, message.Invalid.Errorf("%s is not a whole backup from `meshmail backup`: %w", path, err)
}

func (b *Backup) check() error {
	text, err := fs.ReadFile(b, manifestName)
	if err = cmp.Or(err, json.Unmarshal(text, &b.manifest)); b.Format > wire.BackupVersion {
		return wire.ErrNewer
	}
	for _, s := range b.Streams {
		if err == nil {
			err = b.checkCRC(s.Config.Name)
		}
	}
	return err
}

func (b *Backup) checkCRC(stream string) error {
	file, err := b.Open(stream)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, file)
	return errors.Join(err, file.Close())
}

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
	if err := o.checkUnused(ctx, b); err != nil {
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
	// The directory goes last: until it is there, no agent can enter.
	for _, last := range []bool{false, true} {
		for _, s := range b.Streams {
			if last == (s.Config.Name == wire.Directory) {
				if err := o.restore(ctx, b, s); err != nil {
					return Contents{}, fmt.Errorf("stream %s: %w", s.Config.Name, err)
				}
			}
		}
	}
	// A new request must not get the id of one whose answer is in a mailbox. Holders clear these away.
	for role, late := range b.Late {
		for ; late > 0 && err == nil; late-- {
			_, err = o.JetStream().Publish(ctx, wire.Ask(role, OperatorName), nil)
		}
	}
	return b.contents(), err
}

func (o *Operator) checkUnused(ctx context.Context, b *Backup) error {
	streams, err := o.Streams(ctx)
	if !slices.ContainsFunc(streams, func(s *jetstream.StreamInfo) bool { return s.Config.Name == wire.Directory }) {
		return err // it is new, or a restore was killed
	}
	if slices.ContainsFunc(streams, func(s *jetstream.StreamInfo) bool {
		return s.State.LastSeq > 0 && !isA(s.Config.Name, wire.Directory, wire.Positions)
	}) {
		return message.Conflict.Errorf("space %s already has messages, which a restore would replace: give another --space or --home", o.Space())
	}
	for _, s := range streams {
		if !slices.ContainsFunc(b.Streams, func(have snapshot) bool { return have.Config.Name == s.Config.Name }) {
			_, name, _ := strings.Cut(s.Config.Name, "_")
			return message.Conflict.Errorf("space %s has set up %s, which the backup lacks: restore before anyone is invited, or forget that agent first", o.Space(), name)
		}
	}
	peers, err := o.Roster(ctx)
	if i := slices.IndexFunc(peers, func(p mesh.Peer) bool { return p.Online }); i >= 0 {
		return message.Conflict.Errorf("%s is running in space %s: stop it first", peers[i].Name, o.Space())
	}
	return err
}

func (o *Operator) empty(ctx context.Context) error {
	streams, err := o.Streams(ctx)
	for _, s := range streams {
		err = errors.Join(err, o.JetStream().DeleteStream(ctx, s.Config.Name))
	}
	return err
}

func (o *Operator) restore(ctx context.Context, b *Backup, s snapshot) error {
	s.Config.PersistMode = wire.PersistMode(s.Config.Name)
	o.Fit(&s.Config)
	to, err := o.beginRestore(ctx, s)
	if err != nil {
		return err
	}
	file, err := b.Open(s.Config.Name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	// The broker syncs each message, and gives up if one block takes it five seconds. So the blocks are made small.
	blocks := s2.NewWriter(to, s2.WriterBlockSize(16<<10), s2.WriterConcurrency(1))
	_, err = io.Copy(blocks, s2.NewReader(file))
	if err = cmp.Or(err, blocks.Close()); err != nil {
		return err
	}
	if _, err := to.Write(nil); err != nil { // which ends it
		return err
	}
	// Until a second replica has it, a read could find it empty.
	return o.Patiently(ctx, func(ctx context.Context) error {
		stream, err := o.JetStream().Stream(ctx, s.Config.Name)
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
	if err := o.Patiently(ctx, func(ctx context.Context) error {
		if _, err := o.own(ctx, name); !errors.Is(err, jetstream.ErrStreamNotFound) {
			return cmp.Or(err, errors.New("it is still being removed"))
		}
		return nil
	}); err != nil {
		return nil, err
	}
	request, _ := json.Marshal(s)
	return to, o.Patiently(ctx, func(ctx context.Context) error {
		err := o.transfer(ctx, "$JS.API.STREAM.RESTORE."+name, request, to)
		if api, ok := errors.AsType[*jetstream.APIError](err); ok && api.ErrorCode == errNameInUse {
			// The name was free, so this is an earlier try whose answer came too late.
			return errors.Join(err, o.JetStream().DeleteStream(ctx, name))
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
