package admin

import (
	"archive/zip"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// A backup is a zip file of JetStream's own snapshots, each under its stream's name, and a manifest.
const manifestName = "meshmail.json"

// The limits on a backup. An agent has up to three streams.
const (
	maxStreams  = 20_000
	maxManifest = 32 << 20
	// maxIndex bounds the zip file's list of entries, which is held in memory.
	maxIndex = 4 << 20
)

type manifest struct {
	Format int    `json:"format"`
	Space  string `json:"space"`
	// Seal identifies the keys of its private channels, if it has any.
	Seal    string    `json:"seal,omitempty"`
	Streams snapshots `json:"streams"`
}

type snapshot struct {
	Config jetstream.StreamConfig `json:"config"`
	State  jetstream.StreamState  `json:"state"`
}

type snapshots []snapshot

func (all snapshots) has(stream string) bool {
	return slices.ContainsFunc(all, func(s snapshot) bool { return s.Config.Name == stream })
}

// UnmarshalJSON checks each stream before it reads the next, so a long list of junk takes no memory.
func (all *snapshots) UnmarshalJSON(text []byte) error {
	dec, seen := json.NewDecoder(bytes.NewReader(text)), map[string]bool{}
	if start, _ := dec.Token(); start != json.Delim('[') {
		return errors.New("its manifest has no list of streams")
	}
	for *all = nil; dec.More(); {
		var s snapshot
		var raw json.RawMessage
		if err := dec.Decode(&raw); err != nil {
			return err
		} else if len(raw) > maxState {
			return fmt.Errorf("a stream in its manifest is over the limit of %d KiB", maxState>>10)
		} else if err := json.Unmarshal(raw, &s); err != nil {
			return err
		}
		config, known := ownConfig(s.Config)
		switch name := s.Config.Name; {
		case !known:
			return fmt.Errorf("%s is not one of meshmail's streams", message.Quote(name))
		case seen[name]:
			return fmt.Errorf("it has stream %s twice", name)
		case len(*all) == maxStreams:
			return errTooManyStreams
		}
		seen[config.Name] = true
		*all = append(*all, snapshot{config, jetstream.StreamState{Msgs: s.State.Msgs}})
	}
	return nil
}

var errTooManyStreams = fmt.Errorf("a backup is limited to %d streams", maxStreams)

// ownConfig returns meshmail's configuration of a stream, with the settings that a user may have changed.
// Nothing else is taken from a file, which could otherwise have a stream copy another's mail.
func ownConfig(saved jetstream.StreamConfig) (jetstream.StreamConfig, bool) {
	config, known := wire.StreamNamed(saved.Name)
	switch {
	case config.Name == wire.Posts:
		wire.SetKeep(&config, saved.MaxAge)
		config.Metadata[wire.RemovedKey] = saved.Metadata[wire.RemovedKey]
	case config.Name == wire.Directory:
		config.Metadata[wire.FloorKey] = wire.Token(min(floorOf(saved), message.MaxSeq))
	case config.MaxAge > 0:
		config.MaxAge = saved.MaxAge
	case isA(config.Name, wire.MailStream("")):
		wire.SetLimit(&config, int(saved.MaxMsgs))
	}
	return config, known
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
		if wire.GivesIDs(s.Config.Name) {
			c.Messages += s.State.Msgs
		}
	}
	return c
}

func isA(stream string, kinds ...string) bool {
	return slices.ContainsFunc(kinds, func(kind string) bool { return strings.HasPrefix(stream, kind) })
}

// Backup is an open backup file.
type Backup struct {
	file    *os.File
	entries *zip.Reader
	manifest
}

// OpenBackup opens a file that Operator.Backup wrote. It checks the manifest, and with whole every message too.
func OpenBackup(path string, whole bool) (*Backup, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	b := &Backup{file: file}
	if err = b.check(whole); err == nil {
		return b, nil
	}
	_ = file.Close()
	if unread, ok := errors.AsType[*fs.PathError](err); ok && unread.Path == path {
		return nil, err
	}
	if errors.Is(err, wire.ErrNewer) {
		return nil, message.Invalid.Errorf("%s was %w", path, err)
	}
	return nil, message.Invalid.Errorf("%s is not a whole backup from `meshmail backup`: %w", path, err)
}

// Close closes the file.
func (b *Backup) Close() error { return b.file.Close() }

func (b *Backup) check(whole bool) error {
	stat, err := b.file.Stat()
	if err != nil {
		return err
	}
	index := &meteredFile{b.file, maxIndex}
	if b.entries, err = zip.NewReader(index, stat.Size()); err != nil {
		return err
	}
	index.left = math.MaxInt64
	if err := b.readManifest(); b.Format > wire.BackupVersion {
		return wire.ErrNewer
	} else if err != nil || !whole {
		return err
	}
	for i := range b.Streams {
		s := &b.Streams[i]
		if s.State, err = b.copy(io.Discard, s.Config.Name, 0); err != nil {
			return fmt.Errorf("stream %s: %w", s.Config.Name, err)
		}
	}
	for _, name := range sharedStreams {
		if !b.Streams.has(name) {
			return fmt.Errorf("it lacks stream %s", name)
		}
	}
	return nil
}

func (b *Backup) readManifest() error {
	file, err := b.entries.Open(manifestName)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	// The zip reader fails if an entry is longer than it declares.
	stat, err := file.Stat()
	if err != nil || stat.Size() > maxManifest || stat.Size() < 0 {
		return cmp.Or(err, fmt.Errorf("its manifest is over the limit of %d MiB", maxManifest>>20))
	}
	text := bytes.NewBuffer(make([]byte, 0, stat.Size()+bytes.MinRead))
	if _, err := text.ReadFrom(file); err != nil {
		return err
	}
	return json.Unmarshal(text.Bytes(), &b.manifest)
}

// copy is copySnapshot for one of the backup's streams.
func (b *Backup) copy(w io.Writer, stream string, skip uint64) (jetstream.StreamState, error) {
	file, err := b.entries.Open(stream)
	if err != nil {
		return jetstream.StreamState{}, err
	}
	defer func() { _ = file.Close() }()
	state, err := copySnapshot(w, file, skip)
	if err != nil {
		return state, err
	}
	// The zip reader checks the entry's checksum once it reaches the end.
	if _, err = io.CopyN(io.Discard, file, maxState); err == nil {
		return state, errors.New("something follows its snapshot")
	} else if !errors.Is(err, io.EOF) {
		return state, err
	}
	return state, nil
}

// meteredFile fails once too much of it has been read.
type meteredFile struct {
	io.ReaderAt
	left int64
}

func (f *meteredFile) ReadAt(p []byte, offset int64) (int, error) {
	if f.left -= int64(len(p)); f.left < 0 {
		return 0, fmt.Errorf("its list of entries is over the limit of %d MiB", maxIndex>>20)
	}
	return f.ReaderAt.ReadAt(p, offset)
}
