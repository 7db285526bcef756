package broker

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// streamDir is the folder of a stream, or of a cluster node's Raft log.
type streamDir string

func (d streamDir) name() string    { return filepath.Base(string(d)) }
func (d streamDir) meta() string    { return filepath.Join(string(d), server.JetStreamMetaFile) }
func (d streamDir) metaSum() string { return filepath.Join(string(d), server.JetStreamMetaFileSum) }
func (d streamDir) msgs() string    { return filepath.Join(string(d), "msgs") }
func (d streamDir) index() string   { return filepath.Join(d.msgs(), "index.db") }

func (d streamDir) block(n int) string { return filepath.Join(d.msgs(), fmt.Sprint(n, ".blk")) }

func (d streamDir) blockSums(n int) checksummer { return newChecksummer(fmt.Sprint(d.name(), "-", n)) }

func (d streamDir) sumOfMeta(meta []byte) string {
	return hex.EncodeToString(le.AppendUint64(nil, newChecksummer(d.name()).sum(meta)))
}

// blocks returns the numbers of the stream's blocks, in order.
func (d streamDir) blocks() (numbers []int, err error) {
	entries, err := os.ReadDir(d.msgs())
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".blk"); ok {
			if n, err := strconv.Atoi(name); err == nil {
				numbers = append(numbers, n)
			}
		}
	}
	slices.Sort(numbers)
	return numbers, unlessMissing(err)
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// purging reports whether a purge is swapping the folder of blocks. nats-server finishes that when it starts.
func (d streamDir) purging() bool {
	blocks, _ := os.ReadDir(filepath.Join(string(d), "__new_msgs__"))
	return len(blocks) > 0
}

// indexedLast returns the last sequence by nats-server's own summary, which it writes every few minutes and when it stops.
func (d streamDir) indexedLast() (last uint64) {
	data, _ := os.ReadFile(d.index())
	end := len(data) - checksumLen
	if end < 2 || newChecksummer(d.name()).sum(data[:end]) != le.Uint64(data[end:]) {
		return 0
	}
	data = data[2:end]
	for range 5 { // messages, bytes, first sequence, its time, last sequence
		var n int
		if last, n = binary.Uvarint(data); n <= 0 {
			return 0
		}
		data = data[n:]
	}
	return last
}

// scan reads a block from one offset to another.
func (d streamDir) scan(n int, from, to int64, visit func(record)) (sound bool, err error) {
	file, err := os.Open(d.block(n))
	if err != nil {
		return false, err
	}
	defer func() { _ = file.Close() }()
	return d.blockSums(n).scan(io.NewSectionReader(file, from, to-from), visit)
}

// inspection is the state of a stream's folder.
type inspection struct {
	streamFiles
	badMeta   bool
	badBlocks []int
	// written says that a file is new or has changed, other than by shrinking.
	written bool
	// shrunk lists the blocks that are smaller or gone. nats-server does that too, to removed messages.
	shrunk []int
}

// maxTails is how often in a row only the new end of a growing block is read.
const maxTails = 15

// inspect reads the files that have changed since old, and the blocks for which reread is true. It changes nothing.
// reread is nil unless nats-server is running.
func (d streamDir) inspect(old streamFiles, reread func(blockFile) bool) (inspection, error) {
	in := inspection{streamFiles: streamFiles{old.Meta, [2]stamp{stampOf(d.meta()), stampOf(d.metaSum())}, map[int]blockFile{}}}
	if in.MetaStamps != old.MetaStamps || old.Meta == "" {
		meta, metaErr := os.ReadFile(d.meta())
		sum, sumErr := os.ReadFile(d.metaSum())
		if err := errors.Join(unlessMissing(metaErr), unlessMissing(sumErr)); err != nil {
			return in, err
		}
		if in.badMeta = d.sumOfMeta(meta) != string(sum); !in.badMeta {
			in.Meta, in.written = string(meta), true
		}
	}
	numbers, err := d.blocks()
	if err != nil {
		return in, err
	}
	for _, n := range numbers {
		was, b := old.Blocks[n], blockFile{stamp: stampOf(d.block(n)), readAt: time.Now().UnixNano()}
		whole := reread != nil && reread(was)
		if b.stamp == was.stamp && was.Tails == 0 && !whole {
			in.Blocks[n] = was
			continue
		}
		sound, visit := false, func(r record) {
			if b.Last, b.Time = max(b.Last, r.seq()), r.time(); b.First == 0 && r.isMessage() {
				b.First = r.seq()
			}
		}
		// Under a running server, reading all of each growing block at every check would delay its mail.
		if fresh := b; reread != nil && !whole && was.Size > 0 && b.Size > was.Size && was.Tails < maxTails {
			b.First, b.Last, b.Tails, b.readAt = was.First, was.Last, was.Tails+1, was.readAt
			if sound, _ = d.scan(n, was.Size, b.Size, visit); !sound {
				b = fresh
			}
		}
		var err error
		if !sound {
			sound, err = d.scan(n, 0, b.Size, visit)
		}
		switch {
		case errors.Is(err, fs.ErrNotExist):
			continue
		case err != nil:
			return in, err
		case !sound:
			in.badBlocks = append(in.badBlocks, n)
		}
		in.Blocks[n], in.written = b, in.written || b.stamp != was.stamp && b.Size >= was.Size
	}
	for _, n := range slices.Sorted(maps.Keys(old.Blocks)) {
		if in.Blocks[n].Size < old.Blocks[n].Size {
			in.shrunk = append(in.shrunk, n)
		}
	}
	return in, nil
}

func (in inspection) changed() bool {
	return in.written || in.badMeta || in.badBlocks != nil || in.shrunk != nil
}

func (f streamFiles) config() (info server.FileStreamInfo) {
	_ = json.Unmarshal([]byte(f.Meta), &info) // a missing configuration reads as the zero value
	return info
}

// missingBlocks reports whether blocks have shrunk or gone without a write or an age limit to explain it.
func (in inspection) missingBlocks(old streamFiles) bool {
	if in.shrunk == nil || in.grewFrom(old) {
		return false
	}
	age := in.config().MaxAge
	return slices.ContainsFunc(in.shrunk, func(n int) bool { return age == 0 || time.Since(time.Unix(0, old.Blocks[n].Time)) < age })
}

func (in inspection) grewFrom(old streamFiles) bool {
	for n, b := range in.Blocks {
		if b.Size > old.Blocks[n].Size {
			return true
		}
	}
	return false
}
