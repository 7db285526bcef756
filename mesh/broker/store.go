package broker

import (
	"cmp"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/meshmail/meshmail/mesh/internal/wire"
)

// store checks and repairs the files in which nats-server keeps the streams.
type store struct {
	Local
	root string
	// node says that this is a cluster's node.
	node bool
	log  *slog.Logger
	manifest
	// seen holds the faults that were found while nats-server ran, by stream.
	seen map[string]fault
	// writeFailed says that nats-server's last write may be cut short. It was never acknowledged.
	writeFailed bool
	// checked says that this process has checked the store before, so any later stop was its own doing.
	checked bool
}

// fault is what is wrong with a stream's folder.
type fault struct {
	causes []string
	// given is the highest sequence that the stream is known to have reached.
	given uint64
	// lost says that messages may be gone, and short that the last ones may be.
	lost, short bool
	// unsure says that nothing is known to be wrong, but nothing proves that the stream has its last messages.
	unsure bool
}

func (f *fault) add(cause string, lost, short bool) {
	if !slices.Contains(f.causes, cause) {
		f.causes = append(f.causes, cause)
	}
	f.lost, f.short = f.lost || lost, f.short || short
}

// The causes that more than one check finds.
const (
	causeCopied  = "the broker's folder was put back from a copy"
	causeShort   = "its last messages are missing"
	causeBlock   = "a file of its messages is missing or cut off"
	causeMissing = "its folder is missing"
)

// raftDir holds a node's Raft logs, within the system account's folder.
const raftDir = "_js_"

func (s *store) dir(key string) streamDir { return streamDir(filepath.Join(s.root, key)) }

func streamKey(account, stream string) string { return filepath.Join(account, "streams", stream) }

func accountOf(key string) string { return filepath.Dir(filepath.Dir(key)) }

// folders returns the keys of the streams and Raft logs on disk.
func (s *store) folders() (keys []string, err error) {
	accounts, err := os.ReadDir(s.root)
	for _, account := range accounts {
		for _, kind := range []string{"streams", raftDir} {
			if !account.IsDir() {
				continue
			}
			entries, readErr := os.ReadDir(filepath.Join(s.root, account.Name(), kind))
			err = cmp.Or(err, unlessMissing(readErr))
			for _, entry := range entries {
				// A dot marks a stream that is being deleted.
				if entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
					keys = append(keys, filepath.Join(account.Name(), kind, entry.Name()))
				}
			}
		}
	}
	return keys, unlessMissing(err)
}

// suspect is a stream whose folder is not as nats-server left it, or may not be.
type suspect struct {
	key string
	old streamFiles
	inspection
	fault
}

// check compares the files with the manifest while nats-server is stopped. It enters the sound
// streams in the manifest, returns the others, and reports whether any file has changed.
func (s *store) check() (suspects []suspect, changed bool, err error) {
	keys, err := s.folders()
	if err != nil {
		return nil, false, err
	}
	copied := s.copied(s.Dir)
	// After a crash, or with no manifest, a stream may have given out ids that left no trace.
	unsure := !s.checked && !s.Clean && !s.node && !s.Full()
	s.checked = true
	for _, key := range slices.Concat(keys, s.missing(keys)) {
		dir := s.dir(key)
		if dir.purging() {
			changed = true
			continue
		}
		c := suspect{key: key, old: s.Streams[key], fault: s.seen[key]}
		if c.inspection, err = dir.inspect(c.old, nil); err != nil {
			return nil, false, err
		}
		present := slices.Contains(keys, key)
		if present && c.badMeta && c.old.Meta == "" && c.size() == 0 && c.MetaStamps[1] == (stamp{}) {
			continue // its creation was cut short
		}
		if c.Meta != c.old.Meta && c.config().Created.After(c.old.config().Created) {
			c.old, c.shrunk = streamFiles{}, nil // deleted and made again
		}
		if copied {
			c.add(causeCopied, true, true)
		}
		_, seen := s.seen[key]
		differs := seen || c.changed() || s.blockless(c.inspection)
		if changed = changed || differs; !present {
			c.add(causeMissing, true, true)
		} else if differs {
			s.diagnose(&c)
		}
		if c.unsure = unsure && wire.GivesIDs(dir.name()); c.unsure || c.causes != nil || c.badBlocks != nil || c.shrunk != nil && isMailbox(key) {
			suspects = append(suspects, c)
		} else {
			s.Streams[key] = c.streamFiles
		}
	}
	return suspects, changed, nil
}

func isRaftLog(key string) bool { return filepath.Base(filepath.Dir(key)) == raftDir }

func isMailbox(key string) bool { return strings.HasPrefix(filepath.Base(key), wire.MailStream("")) }

// blockless reports whether a stream lacks the block that even an empty one has. A node can be left with none when it replays its log.
func (s *store) blockless(in inspection) bool { return len(in.Blocks) == 0 && !s.node }

// diagnose finds the faults that need no reading of bad blocks.
func (s *store) diagnose(c *suspect) {
	if c.badMeta {
		c.add("its configuration is damaged", false, false)
	}
	if !s.Clean && isRaftLog(c.key) {
		return // Raft truncates its own logs, so a shorter one is no damage
	}
	if c.given = max(c.given, c.old.last()); !s.writeFailed {
		c.given = max(c.given, s.dir(c.key).indexedLast())
	}
	if c.badBlocks == nil && (c.last() < c.given || s.blockless(c.inspection)) {
		c.add(causeShort, true, true)
	} else if c.missingBlocks(c.old) && (s.node || !isMailbox(c.key)) && slices.ContainsFunc(c.shrunk, func(n int) bool { return !slices.Contains(c.badBlocks, n) }) {
		// What a mailbox lacks is judged later, by what its reader has read.
		c.add(causeBlock, true, false)
	}
}

// missing returns the streams that must exist and have no folder. A space with a mailbox needs its shared
// streams. Any other may have been deleted on purpose, which the space's directory will tell, if it has one.
func (s *store) missing(have []string) (keys []string) {
	known := slices.Concat(have, slices.Collect(maps.Keys(s.Streams)))
	if s.node {
		known = nil // a node need not hold every stream, and makes again those that it should
	}
	for _, key := range known {
		if account := accountOf(key); isMailbox(key) {
			for _, shared := range wire.Promised("", "") {
				keys = append(keys, streamKey(account, shared))
			}
		}
	}
	slices.Sort(keys)
	keys = slices.Compact(keys)
	for key := range s.Streams {
		directory := streamKey(accountOf(key), wire.Directory)
		if s.seen[key].lost || slices.Contains(keys, directory) && !slices.Contains(have, directory) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return slices.DeleteFunc(slices.Compact(keys), func(key string) bool { return slices.Contains(have, key) })
}

func (s *store) save() {
	if err := s.write(s.Dir); err != nil {
		s.log.Debug("the manifest was not written", "err", err) // the next start reads more, and is as safe
	}
}

// lacksFolder reports whether a stream in the manifest has no folder.
func (s *store) lacksFolder() bool {
	for key := range s.Streams {
		if stampOf(string(s.dir(key))) == (stamp{}) {
			return true
		}
	}
	return false
}
