package admin

import (
	"archive/zip"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// transferTimeout is how long the broker may take over one step of a snapshot or its restoring.
const transferTimeout = time.Minute

func (o *Operator) seal() string {
	return fmt.Sprintf("%x", sha256.Sum256(o.keys.channelKey(o.Space(), "")))
}

// sharedStreams are the streams that every space has.
var sharedStreams = wire.Promised("", "")

// Backup writes all of the space to w, or fails. Agents may go on meanwhile.
func (o *Operator) Backup(ctx context.Context, w io.Writer) (Contents, error) {
	m, archive := manifest{Format: wire.BackupVersion, Space: o.Space()}, zip.NewWriter(w)
	expected, err := o.expectedStreams(ctx)
	if err != nil {
		return Contents{}, err
	}
	// Each round lists the streams anew, and takes those that were made during an earlier one too.
	taken := map[string]bool{}
	for round := range 1 + slices.MaxFunc(wire.Kinds, func(a, b wire.Kind) int { return a.BackupRound - b.BackupRound }).BackupRound {
		streams, err := o.Store.Streams(ctx, "")
		for _, s := range streams {
			name := s.Config.Name
			if kind, _ := wire.KindOf(name); err == nil && !taken[name] && kind.BackupRound <= round {
				taken[name], err = true, o.snapshot(ctx, name, archive, &m)
			}
		}
		if err != nil {
			return Contents{}, err
		}
	}
	if missing := slices.DeleteFunc(expected, func(name string) bool { return taken[name] }); len(missing) > 0 {
		return Contents{}, lacks(missing[0])
	}
	channels, err := o.Directory.ChannelNames(ctx)
	if slices.ContainsFunc(channels, func(name string) bool { return strings.HasPrefix(name, directory.PrivatePrefix) }) {
		m.Seal = o.seal()
	}
	file, createErr := archive.Create(manifestName)
	if err = cmp.Or(err, createErr); err != nil {
		return Contents{}, err
	}
	return m.contents(), errors.Join(json.NewEncoder(file).Encode(m), archive.Close())
}

// expectedStreams returns the streams that the directory promises.
func (o *Operator) expectedStreams(ctx context.Context) ([]string, error) {
	streams, err := o.Store.Streams(ctx, "")
	if len(streams) == 0 || err != nil {
		return nil, cmp.Or(err, o.unused())
	}
	if !slices.ContainsFunc(streams, func(s *jetstream.StreamInfo) bool { return s.Config.Name == wire.Directory }) {
		return nil, lacks(wire.Directory)
	}
	promised, err := o.Directory.PromisedStreams(ctx)
	return append(promised, sharedStreams...), err
}

func lacks(stream string) error {
	return fmt.Errorf("the broker does not have stream %s, so a backup would leave it out: `meshmail doctor` says whether it is damaged", stream)
}

func (o *Operator) unused() error {
	return message.NotFound.Errorf("space %s has no agents; --space names another", o.Space())
}

// snapshot adds one stream to a backup.
func (o *Operator) snapshot(ctx context.Context, stream string, archive *zip.Writer, m *manifest) error {
	nc := o.Store.JetStream().Conn()
	chunks, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return err
	}
	defer func() { _ = chunks.Unsubscribe() }()
	if _, known := wire.StreamNamed(stream); !known {
		return fmt.Errorf("stream %s was %w", stream, wire.ErrNewer)
	} else if len(m.Streams) == maxStreams {
		return errTooManyStreams
	}
	var s snapshot
	request, _ := json.Marshal(map[string]any{"deliver_subject": chunks.Subject, "no_consumers": true})
	if err := o.transfer(ctx, "$JS.API.STREAM.SNAPSHOT."+stream, request, &s); err != nil {
		return fmt.Errorf("stream %s: %w", stream, err)
	}
	m.Streams = append(m.Streams, s)
	file, err := archive.CreateHeader(&zip.FileHeader{Name: stream, Method: zip.Store, Modified: time.Now()}) // it comes compressed
	if err != nil {
		return err
	}
	// Checked as a restore will, since a broker that fails to read a message just ends the snapshot.
	content := io.TeeReader(&download{ctx: ctx, chunks: chunks}, file)
	if _, err = copySnapshot(io.Discard, content, 0); err == nil {
		_, err = io.Copy(io.Discard, content)
	}
	if err != nil {
		return fmt.Errorf("stream %s: %w", stream, err)
	}
	return nil
}

// download reads a snapshot from the broker, chunk by chunk.
type download struct {
	ctx    context.Context
	chunks *nats.Subscription
	rest   []byte
	ended  bool
}

func (d *download) Read(p []byte) (int, error) {
	if len(d.rest) == 0 && !d.ended {
		step, cancel := context.WithTimeout(d.ctx, transferTimeout)
		defer cancel()
		chunk, err := d.chunks.NextMsgWithContext(step)
		if err != nil {
			return 0, err
		} else if why := chunk.Header.Get("Description"); why != "" && len(chunk.Data) == 0 {
			return 0, errors.New(why)
		}
		_ = chunk.Respond(nil) // the last chunk asks for no answer
		d.rest, d.ended = chunk.Data, len(chunk.Data) == 0
	}
	if d.ended {
		return 0, io.EOF
	}
	n := copy(p, d.rest)
	d.rest = d.rest[n:]
	return n, nil
}

// transfer makes a request that must not be repeated, and decodes any answer into result.
func (o *Operator) transfer(ctx context.Context, subject string, data []byte, result any) (err error) {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	var answer *nats.Msg
	for range store.Tries(4 * time.Second) {
		if answer, err = o.Store.JetStream().Conn().RequestWithContext(ctx, subject, data); !errors.Is(err, nats.ErrNoResponders) {
			break
		}
	}
	if err != nil || len(answer.Data) == 0 {
		return err
	}
	return wire.Response(answer.Data, result)
}
