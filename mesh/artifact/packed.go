package artifact

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/meshmail/meshmail/mesh/message"
)

func callToken(callID string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(callID))) }

// Remember records that an artifact of the agent's holds a tool call's output,
// and can stand in for any of texts.
func (s *Store) Remember(ctx context.Context, callID, tool, id string, texts ...string) error {
	h, err := parse(id)
	if err != nil {
		return err
	}
	record := PackedRecord{File: h.file(), Handle: id, Tool: tool}
	for _, text := range slices.Compact(texts) {
		record.Digests = append(record.Digests, sha256.Sum256([]byte(text)))
	}
	if err := s.conn.PutPacked(ctx, callToken(callID), record); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.packed[callID] = record
	return nil
}

// Recall returns what was remembered of tool calls, by call id.
func (s *Store) Recall(ctx context.Context, callIDs []string) (map[string]PackedRecord, error) {
	records, unknown := make(map[string]PackedRecord, len(callIDs)), map[string]string{}
	s.mu.Lock()
	for _, callID := range callIDs {
		if record, ok := s.packed[callID]; ok {
			records[callID] = record
		} else {
			unknown[callToken(callID)] = callID
		}
	}
	s.mu.Unlock()
	stored, err := s.conn.GetPacked(ctx, slices.Collect(maps.Keys(unknown)))
	s.mu.Lock()
	defer s.mu.Unlock()
	for token, record := range stored {
		records[unknown[token]], s.packed[unknown[token]] = record, record
	}
	return records, err
}

// checkpointName names a checkpoint's record, which is stored and collected as a tool call's is.
func checkpointName(run, key string) string { return "run " + run + " " + key }

// SaveCheckpoint records that an artifact of the agent's is the result of one step of a run.
func (s *Store) SaveCheckpoint(ctx context.Context, run, key, id string) error {
	return s.Remember(ctx, checkpointName(run, key), "run", id)
}

// Checkpoint returns the artifact that was saved for a step. found is false if there is none, or it has expired.
func (s *Store) Checkpoint(ctx context.Context, run, key string) (info Info, found bool, err error) {
	name := checkpointName(run, key)
	records, err := s.Recall(ctx, []string{name})
	if _, ok := records[name]; !ok {
		return info, false, err
	}
	reader, err := s.Open(ctx, records[name].Handle)
	if errors.Is(err, message.NotFound) {
		return info, false, nil
	} else if err != nil {
		return info, false, err
	}
	return reader.Info, true, nil
}
