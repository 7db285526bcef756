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

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// A backup is a zip file of JetStream's own snapshots, each under its stream's name, and a manifest.
const manifestName = "meshmail.json"

// transferTimeout is how long the broker may take over one step of a snapshot or its restoring.
const transferTimeout = time.Minute

type manifest struct {
	Format int    `json:"format"`
	Space  string `json:"space"`
	// Seal identifies the keys of its private channels, if it has any.
	Seal    string     `json:"seal,omitempty"`
	Streams []snapshot `json:"streams"`
	// Late counts each role's requests that came while the backup ran. It may hold their answers.
	Late map[string]uint64 `json:"late,omitempty"`
}

type snapshot struct {
	Config jetstream.StreamConfig `json:"config"`
	State  jetstream.StreamState  `json:"state"`
}

// Contents is what a backup holds.
type Contents struct {
	Space  string `json:"space"`
	Agents int    `json:"agents"`
	// Messages counts mail, requests, posts and mentions.
	Messages uint64 `json:"messages"`
}

func (m manifest) contents() Contents {
	c := Contents{Space: m.Space}
	for _, s := range m.Streams {
		if isA(s.Config.Name, wire.MailStream("")) {
			c.Agents++
		}
		if isA(s.Config.Name, wire.MailStream(""), wire.RoleStream(""), wire.Posts) {
			c.Messages += s.State.Msgs
		}
	}
	return c
}

func isA(stream string, kinds ...string) bool {
	return slices.ContainsFunc(kinds, func(kind string) bool { return strings.HasPrefix(stream, kind) })
}

func (o *Operator) seal() string {
	return fmt.Sprintf("%x", sha256.Sum256(o.keys.channelKey(o.Space(), "")))
}

// Streams returns the space's streams. A handed account may have others, which are left out.
func (o *Operator) Streams(ctx context.Context) (streams []*jetstream.StreamInfo, err error) {
	err = o.Patiently(ctx, func(ctx context.Context) error {
		list := o.JetStream().ListStreams(ctx)
		streams = nil
		for s := range list.Info() {
			if ours(s) {
				streams = append(streams, s)
			}
		}
		return list.Err()
	})
	return streams, err
}

// Backup writes all of the space to w. Agents may go on meanwhile.
func (o *Operator) Backup(ctx context.Context, w io.Writer) (Contents, error) {
	m, archive := manifest{Format: wire.BackupVersion, Space: o.Space(), Late: map[string]uint64{}}, zip.NewWriter(w)
	// What points at a message is taken before the message, and a request before its
	// answer. So a restored space may repeat something, and skips nothing.
	for _, kinds := range [][]string{
		{wire.Positions, wire.Directory, wire.Claims}, {wire.LogStream("")}, {wire.RoleStream("")},
		{wire.MailStream(""), wire.Posts}, {wire.FileStream("")},
	} {
		streams, err := o.Streams(ctx)
		if len(streams) == 0 {
			return Contents{}, cmp.Or(err, o.unused())
		}
		for _, s := range streams {
			if err == nil && isA(s.Config.Name, kinds...) {
				err = o.snapshot(ctx, s.Config.Name, archive, &m)
			}
		}
		if err != nil {
			return Contents{}, err
		}
	}
	for _, s := range m.Streams {
		if role, ok := strings.CutPrefix(s.Config.Name, wire.RoleStream("")); ok {
			now, err := o.JetStream().Stream(ctx, s.Config.Name)
			if err != nil {
				return Contents{}, err
			}
			m.Late[role] = now.CachedInfo().State.LastSeq - s.State.LastSeq
		}
	}
	channels, err := o.Channels(ctx)
	if slices.ContainsFunc(channels, func(name string) bool { return strings.HasPrefix(name, mesh.PrivatePrefix) }) {
		m.Seal = o.seal()
	}
	file, createErr := archive.Create(manifestName)
	if err = cmp.Or(err, createErr); err != nil {
		return Contents{}, err
	}
	return m.contents(), errors.Join(json.NewEncoder(file).Encode(m), archive.Close())
}

func (o *Operator) unused() error {
	return message.NotFound.Errorf("space %s has no agents; --space names another", o.Space())
}

// snapshot adds one stream to a backup.
func (o *Operator) snapshot(ctx context.Context, stream string, archive *zip.Writer, m *manifest) error {
	nc := o.JetStream().Conn()
	chunks, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return err
	}
	defer func() { _ = chunks.Unsubscribe() }()
	var s snapshot
	request, _ := json.Marshal(map[string]any{"deliver_subject": chunks.Subject, "no_consumers": true})
	if err := o.transfer(ctx, "$JS.API.STREAM.SNAPSHOT."+stream, request, &s); err != nil {
		return fmt.Errorf("stream %s: %w", stream, err)
	}
	m.Streams = append(m.Streams, s)
	file, err := archive.CreateHeader(&zip.FileHeader{Name: stream, Method: zip.Store, Modified: time.Now()}) // it comes compressed
	for err == nil {
		step, cancel := context.WithTimeout(ctx, transferTimeout)
		chunk, nextErr := chunks.NextMsgWithContext(step)
		switch cancel(); {
		case nextErr != nil:
			err = nextErr
		case len(chunk.Data) > 0:
			_, err = file.Write(chunk.Data)
			_ = chunk.Respond(nil) // the last chunk asks for no answer
		case chunk.Header.Get("Description") != "":
			err = errors.New(chunk.Header.Get("Description"))
		default:
			return nil
		}
	}
	return fmt.Errorf("stream %s: %w", stream, err)
}

// transfer makes a request that must not be repeated, and decodes any answer into result.
func (o *Operator) transfer(ctx context.Context, subject string, data []byte, result any) (err error) {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	var answer *nats.Msg
	for range mesh.Lagging(2 * time.Second) {
		if answer, err = o.JetStream().Conn().RequestWithContext(ctx, subject, data); !errors.Is(err, nats.ErrNoResponders) {
			break
		}
	}
	if err != nil || len(answer.Data) == 0 {
		return err
	}
	return wire.Response(answer.Data, result)
}
