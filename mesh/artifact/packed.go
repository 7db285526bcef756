package artifact

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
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
