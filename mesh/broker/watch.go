package broker

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	// A failing disk can change a file without changing its size or time. So each block is read
	// again after rereadEvery, at most rereadBytes for each storeEvery.
	rereadEvery = time.Hour
	rereadBytes = 8 << 20
	// settleTime is the longest wait for a write in progress, which can look like damage.
	settleTime = 400 * time.Millisecond
)

// watch checks the files under a running nats-server, brings the manifest up to date, and reports whether any is damaged.
// It reads up to budget bytes of unchanged blocks too.
func (s *store) watch(srv *server.Server, budget int64) (damaged bool, err error) {
	states, statesErr := streamStates(srv)
	keys, err := s.folders()
	if err = cmp.Or(err, statesErr); err != nil {
		return false, err
	}
	keys = slices.AppendSeq(slices.AppendSeq(keys, maps.Keys(s.Streams)), maps.Keys(states))
	slices.Sort(keys)
	reread := func(b blockFile) bool {
		due := budget > 0 && time.Since(time.Unix(0, b.readAt)) > rereadEvery
		if due {
			budget -= b.Size
		}
		return due
	}
	changed, doubtful := false, map[string]inspection{}
	for _, key := range slices.Compact(keys) {
		old := s.Streams[key]
		in, err := s.dir(key).inspect(old, reread)
		if err != nil {
			return false, err
		}
		lacking := s.blockless(in) || in.last() < states[key].LastSeq || in.size() < states[key].Bytes
		if changed = changed || in.changed(); in.badMeta || in.badBlocks != nil || lacking {
			doubtful[key] = in
		} else {
			s.Streams[key] = in.streamFiles
		}
	}
	if len(doubtful) > 0 {
		err = s.confirm(srv, doubtful)
	}
	if changed && len(s.seen) == 0 {
		s.save()
	}
	return len(s.seen) > 0, err
}

// confirm tells damage from nats-server's own work in progress. The files of a sound stream hold at least
// what the server counted both before and after they were read, and a bad record does not stay bad.
func (s *store) confirm(srv *server.Server, doubtful map[string]inspection) error {
	for wait := settleTime / 16; len(doubtful) > 0; wait *= 2 {
		before, err := streamStates(srv)
		if time.Sleep(wait); err != nil {
			return err
		}
		now := map[string]inspection{}
		for key := range doubtful {
			old := s.Streams[key]
			if now[key], err = s.dir(key).inspect(old, func(blockFile) bool { return doubtful[key].badBlocks != nil }); err != nil {
				return err
			}
		}
		after, err := streamStates(srv)
		if err != nil {
			return err
		}
		for key, in := range now {
			first, state := doubtful[key], before[key]
			_, served := after[key]
			stillBad := slices.ContainsFunc(in.badBlocks, func(n int) bool {
				return slices.Contains(first.badBlocks, n) && first.Blocks[n].Last == in.Blocks[n].Last
			})
			var f fault
			switch {
			case !served && len(in.Blocks) == 0 && in.badMeta:
				delete(s.Streams, key)
			case stillBad || served && in.badMeta && first.MetaStamps == in.MetaStamps:
				f.given = max(state.LastSeq, 1)
			case in.badMeta || in.badBlocks != nil || s.dir(key).purging():
			case served && (s.blockless(in) || in.last() < min(state.LastSeq, after[key].LastSeq)):
				f.given = max(state.LastSeq, 1)
			case served && in.size() < min(state.Bytes, after[key].Bytes):
				f.given = state.LastSeq
				f.add(causeBlock, true, false)
			default:
				s.Streams[key] = in.streamFiles
			}
			if f.given == 0 || wait >= settleTime {
				delete(doubtful, key)
			}
			if f.given > 0 && wait >= settleTime {
				f.given, f.lost = state.LastSeq, f.lost || len(in.Blocks) == 0
				s.seen[key] = f
			}
		}
	}
	return nil
}

func streamStates(srv *server.Server) (map[string]server.StreamState, error) {
	info, err := srv.Jsz(&server.JSzOptions{Accounts: true, Streams: true, Limit: 1 << 20})
	if err != nil || info.Disabled {
		return nil, cmp.Or(err, errors.New("JetStream is off"))
	}
	states := map[string]server.StreamState{}
	for _, account := range info.AccountDetails {
		for _, stream := range account.Streams {
			states[streamKey(account.Id, stream.Name)] = stream.State
		}
	}
	return states, nil
}
