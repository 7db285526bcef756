package broker

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	manifestFile    = "manifest"
	manifestVersion = 1
	markerPrefix    = "marker-"
)

// manifest is what the broker's files held when it last checked them: at its start, at its
// stop, and every few seconds between. It spares a start from reading files that have not
// changed, and shows what is missing from those that have.
type manifest struct {
	Version int `json:"version"`
	// Clean says that the broker stopped in order, so nothing was stored after this was written.
	Clean bool `json:"clean"`
	// Marker names an empty file, made at MarkedAt. No copy of a file keeps its change
	// time, so a marker with another one shows that the folder was put back from a copy.
	Marker   string `json:"marker"`
	MarkedAt int64  `json:"markedAt"`
	// Streams is keyed by each stream's folder, relative to the store's root.
	Streams map[string]streamFiles `json:"streams"`
}

// streamFiles describes a stream's folder.
type streamFiles struct {
	// Meta is a spare copy of the stream's configuration.
	Meta       string            `json:"meta"`
	MetaStamps [2]stamp          `json:"metaStamps"`
	Blocks     map[int]blockFile `json:"blocks"`
}

// blockFile describes a block.
type blockFile struct {
	stamp
	// First is its first message, Last the highest sequence that it names, and Time that of its last record.
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
	Time  int64  `json:"time"`
	// Tails counts the checks since it was last read whole. Each of them read only its new end.
	Tails int `json:"tails,omitempty"`
	// readAt is when this process last read it whole.
	readAt int64
}

// stamp differs whenever a file has been written to. It is zero for a missing file.
type stamp struct {
	Size    int64 `json:"size"`
	Changed int64 `json:"changed"`
}

func stampOf(path string) stamp {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return stamp{}
	}
	return stamp{stat.Size, stat.Ctim.Nano()}
}

func (f streamFiles) last() (seq uint64) {
	for _, b := range f.Blocks {
		seq = max(seq, b.Last)
	}
	return seq
}

func (f streamFiles) first() (seq uint64) {
	for _, b := range f.Blocks {
		if seq == 0 || b.First != 0 && b.First < seq {
			seq = b.First
		}
	}
	return seq
}

func (f streamFiles) size() (n uint64) {
	for _, b := range f.Blocks {
		n += uint64(b.Size)
	}
	return n
}

// readManifest returns an empty manifest for one that is missing, damaged or newer: every file is then read.
func readManifest(dir string) manifest {
	var m manifest
	data, _ := os.ReadFile(filepath.Join(dir, manifestFile))
	body := data[min(len(data), len(checksumLine(nil))):]
	if string(data[:len(data)-len(body)]) != checksumLine(body) || json.Unmarshal(body, &m) != nil || m.Version != manifestVersion {
		return manifest{Streams: map[string]streamFiles{}}
	}
	return m
}

func checksumLine(body []byte) string { return fmt.Sprintf("%08x\n", crc32.ChecksumIEEE(body)) }

func (m *manifest) copied(dir string) bool {
	return m.Marker != "" && stampOf(filepath.Join(dir, m.Marker)).Changed != m.MarkedAt
}

// write does not sync, since an old or lost manifest only makes the next start read more. It makes a new marker
// each time: a tool that restores only the files that differ would leave a lasting one untouched, and go unnoticed.
func (m *manifest) write(dir string) error {
	next := *m
	next.Version, next.Marker = manifestVersion, markerPrefix+rand.Text()
	marker, path := filepath.Join(dir, next.Marker), filepath.Join(dir, manifestFile)
	err := os.WriteFile(marker, nil, 0o600)
	if next.MarkedAt = stampOf(marker).Changed; err == nil {
		body, _ := json.Marshal(next)
		err = os.WriteFile(path+".new", append([]byte(checksumLine(body)), body...), 0o600)
	}
	if err == nil {
		err = os.Rename(path+".new", path)
	}
	if err == nil {
		*m = next
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if old, _ := filepath.Match(markerPrefix+"*", entry.Name()); old && entry.Name() != m.Marker {
			_ = os.Remove(filepath.Join(dir, entry.Name())) // one that stays is empty and harmless
		}
	}
	return err
}
