package broker

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/meshmail/meshmail/mesh/internal/recovery"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// sequencesToSkip is how far a stream jumps ahead when it may have lost its last messages, whose ids
// must not be given again. It grows with the age of a copy, and slowly, so that ids do not
// run out. It is partly random, so that putting the same copy back twice leads to different ids.
func sequencesToSkip(age time.Duration) uint64 {
	return 1<<16 + uint64(2000*math.Sqrt(max(0, age.Seconds()))) + rand.Uint64N(1<<20)
}

// repair makes streams fit for nats-server to open, and records each one that someone must be told of.
// A stream is recorded before it is changed, so that a crash here hides nothing.
func (s *store) repair(suspects []suspect) error {
	if len(suspects) == 0 {
		return nil
	}
	incidents, _ := s.Incidents() // a record that cannot be read must not keep mail from flowing
	now := time.Now().UTC()
	var writes []func() error
	for _, c := range suspects {
		incident, write, err := s.plan(c, s.asideDir(now, c.key))
		if err != nil {
			return err
		}
		if writes = append(writes, write); incident.Causes != nil || c.shrunk != nil || c.unsure {
			incident.Time = now
			incidents = append(incidents, incident)
		}
		if incident.Causes != nil {
			s.log.Warn("a stream is damaged", "stream", incident.Stream, "account", incident.Account, "cause", strings.Join(incident.Causes, "; "))
		}
	}
	if err := s.saveIncidents(incidents); err != nil {
		return err
	}
	for i, write := range writes {
		key := suspects[i].key
		if err := write(); err != nil {
			return fmt.Errorf("repairing %s: %w", s.dir(key), err)
		}
		in, err := s.dir(key).inspect(streamFiles{}, nil)
		if err != nil {
			return err
		}
		s.Streams[key] = in.streamFiles
	}
	return nil
}

// plan works out what a stream has lost, and returns the function that rewrites its files.
func (s *store) plan(c suspect, aside string) (Incident, func() error, error) {
	dir := s.dir(c.key)
	_, running := s.seen[c.key]
	d := recovery.Damage{Stream: dir.name(), After: max(c.old.first(), c.config().FirstSeq, 1) - 1}
	numbers := slices.Sorted(maps.Keys(c.Blocks))
	files := map[string][]byte{}
	visit := func(r record) {
		if d.Last = max(d.Last, r.seq()); r.isMessage() {
			d.Kept.Add(r.seq()-1, r.seq())
		}
	}
	var unacknowledged int64 = -1
	for i, n := range numbers {
		if !slices.Contains(c.badBlocks, n) {
			if _, err := dir.scan(n, 0, c.Blocks[n].Size, visit); err != nil {
				return Incident{}, nil, err
			}
			continue
		}
		data, err := os.ReadFile(dir.block(n))
		if err != nil {
			return Incident{}, nil, err
		}
		saved := dir.blockSums(n).salvage(data)
		_, _ = dir.blockSums(n).scan(bytes.NewReader(saved.data), visit)
		atEnd := saved.droppedEnd && i == len(numbers)-1
		if atEnd && s.writeFailed && d.Last >= c.given && bytes.HasPrefix(data, saved.data) && saved.mended == nil {
			unacknowledged = int64(len(saved.data))
			continue
		}
		if files[dir.block(n)] = saved.data; atEnd {
			c.given = max(c.given, d.Last+1)
		}
		c.add("a record is damaged", saved.dropped, atEnd)
		for _, seq := range saved.mended {
			if running {
				d.Mended.Add(seq-1, seq)
			}
		}
	}
	if d.Last < c.given && !c.short {
		c.add(causeShort, true, true)
	}
	if c.badMeta {
		meta := dir.soundMeta(c.Meta, d.Kept.Len())
		files[dir.meta()], files[dir.metaSum()] = meta, []byte(dir.sumOfMeta(meta))
	}
	d.Given, d.Lost, d.Running = max(d.Last, c.given, c.old.last()), c.lost, running && c.badBlocks != nil
	if c.unsure && c.causes == nil && c.shrunk == nil {
		d.After = d.Given // what it lacks up to there was removed on purpose
	}
	var age time.Duration
	if slices.Contains(c.causes, causeCopied) {
		d.CopiedAt = time.Unix(0, s.MarkedAt).UTC()
		age = time.Since(d.CopiedAt)
	}
	if c.short || c.unsure {
		d.Last = max(d.Given, d.After) + sequencesToSkip(age)
		n := slices.Max(slices.AppendSeq(append(numbers, 0), maps.Keys(c.old.Blocks))) + 1
		files[dir.block(n)] = dir.blockSums(n).tombstoneAt(d.Last, time.Now().UnixNano())
	}
	return Incident{Account: accountOf(c.key), Causes: c.causes, Damage: d}, func() error {
		if unacknowledged >= 0 {
			// This takes no room, and the disk may be full.
			if err := os.Truncate(dir.block(numbers[len(numbers)-1]), unacknowledged); err != nil {
				return err
			}
		}
		return dir.replace(files, aside)
	}, nil
}

// replace writes files, and keeps the old ones in aside. Without its index nats-server reads the blocks again.
func (d streamDir) replace(files map[string][]byte, aside string) error {
	err := cmp.Or(os.MkdirAll(d.msgs(), 0o700), unlessMissing(os.Remove(d.index())))
	// The highest block is written first, since it holds the jump in sequences. Otherwise a crash here could
	// leave a stream that looks sound and gives old ids again.
	paths := slices.SortedFunc(maps.Keys(files), func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(b, a)) })
	for _, path := range paths {
		if err == nil {
			err = cmp.Or(keepAside(path, aside), renameio.WriteFile(path, files[path], 0o600, renameio.WithTempDir(string(d))))
		}
	}
	return err
}

// keepAside copies a file, if it exists, into a folder.
func keepAside(path, dir string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return unlessMissing(err)
	}
	return cmp.Or(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, filepath.Base(path)), data, 0o600))
}

// soundMeta returns the stream's configuration: the spare copy, or the file if one bit or only its
// checksum is wrong, or else the default one, with room for the messages that the stream has.
func (d streamDir) soundMeta(spare string, messages int) []byte {
	if spare != "" {
		return []byte(spare)
	}
	meta, _ := os.ReadFile(d.meta())
	sum, _ := os.ReadFile(d.metaSum())
	sums := newChecksummer(d.name())
	if want, err := hex.DecodeString(string(sum)); err == nil && len(want) == checksumLen && len(meta) <= maxSearched {
		flipUntil(meta, func() bool { return sums.sum(meta) == le.Uint64(want) })
	}
	if (streamFiles{Meta: string(meta)}).config().Name == d.name() {
		return meta
	}
	config, _ := wire.StreamNamed(d.name())
	if config.Name = d.name(); isMailbox(d.name()) {
		wire.SetLimit(&config, max(message.DefaultMailbox, 2*messages))
	}
	meta, _ = json.Marshal(config)
	return meta
}
