package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats-server/v2/server/archive"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/message"
)

// A snapshot is nats-server's archive of a stream under S2 compression: the
// stream's state, each of its messages, and an empty entry that marks the end.

const (
	stateEntry = "state.json"
	// maxState bounds the JSON that describes one stream.
	maxState = 16 << 10
	// maxEntry is the largest payload that nats-server advises a broker to allow.
	maxEntry = 8 << 20
)

// copySnapshot checks a snapshot from end to end, and writes it uncompressed to w with its last
// sequence moved ahead by skip. It returns the state that it wrote. No entry is held in memory.
func copySnapshot(w io.Writer, r io.Reader, skip uint64) (state jetstream.StreamState, err error) {
	from, to := archive.NewReader(s2.NewReader(r)), archive.NewWriter(w)
	if state, err = readState(from); err != nil {
		return state, err
	}
	last := state.LastSeq
	if last > message.MaxSeq-skip {
		return state, errors.New("it has no ids left")
	}
	if state.LastSeq += skip; state.Msgs == 0 && skip > 0 {
		state.FirstSeq = state.LastSeq + 1
	}
	text, _ := json.Marshal(state)
	err = to.WriteHeader(&archive.Header{Name: stateEntry, PayloadSize: int64(len(text))})
	if err == nil {
		_, err = to.Write(text)
	}
	buffer := make([]byte, 32<<10)
	for seq, bytes := uint64(0), uint64(0); err == nil; {
		entry, nextErr := from.Next()
		if errors.Is(nextErr, io.EOF) {
			return state, errors.New("its snapshot is cut short")
		} else if nextErr != nil {
			return state, nextErr
		}
		size := entry.HeaderSize + entry.PayloadSize
		switch bytes += uint64(size) + uint64(len(entry.Name)); {
		case *entry == archive.Header{}:
			return state, to.WriteHeader(entry)
		case size > maxEntry:
			return state, fmt.Errorf("a message is over the limit of %d MiB", maxEntry>>20)
		case entry.Sequence <= seq || entry.Sequence > last || entry.Name == "":
			return state, fmt.Errorf("message %d is out of place", entry.Sequence)
		case bytes > state.Bytes:
			return state, fmt.Errorf("it holds more than the %d bytes that it declares", state.Bytes)
		}
		if seq, err = entry.Sequence, to.WriteHeader(entry); err == nil {
			_, err = io.CopyBuffer(to, from, buffer)
		}
	}
	return state, err
}

func readState(from *archive.Reader) (state jetstream.StreamState, err error) {
	entry, err := from.Next()
	switch {
	case err != nil:
		return state, fmt.Errorf("it is no snapshot: %w", err)
	case entry.Name != stateEntry:
		return state, errors.New("its snapshot does not start with its state")
	case entry.HeaderSize+entry.PayloadSize > maxState:
		return state, fmt.Errorf("its state is over the limit of %d KiB", maxState>>10)
	}
	text, err := io.ReadAll(from)
	if err = cmp.Or(err, json.Unmarshal(text, &state)); err == nil && state.Consumers != 0 {
		err = errors.New("its snapshot has consumers")
	}
	return state, err
}
