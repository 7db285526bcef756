package message

import (
	"fmt"
	"hash/fnv"
	"strconv"
	"strings"
)

// A message's id is the place where the broker stored it, so no sender can
// choose or reuse one, and finding a message by id takes one look-up.
const (
	seqBits = 36
	idWidth = 13
	// Multiplying by mix spreads neighbours apart, so a mistyped id names nothing.
	mix   = 0x9e3779b97f4a7c15
	unmix = 0xf1de83e19937733d
)

// MaxSeq is the last sequence that an id can hold.
const MaxSeq = 1<<seqBits - 1

// Store is a hash of a stream's name. Streams that share one are given sequences far apart.
type Store uint32

// StoreOf returns the Store of a stream name.
func StoreOf(stream string) Store {
	h := fnv.New32a()
	_, _ = h.Write([]byte(stream))
	return Store(h.Sum32() >> (seqBits - 32))
}

// ID returns the id of the store's message at seq.
func (s Store) ID(seq uint64) string {
	id := strconv.FormatUint((uint64(s)<<seqBits|seq)*mix, 36)
	return strings.Repeat("0", idWidth-len(id)) + id
}

// Ref is a parsed id. End is zero unless the id is a part's.
type Ref struct {
	Store      Store
	Seq        uint64
	Start, End int
}

// ID returns the id of the whole message.
func (r Ref) ID() string { return r.Store.ID(r.Seq) }

func (p Part) id() string { return fmt.Sprintf("%s.%d-%d", p.Of, p.Start, p.End) }

// ParseID reads a message's or a part's id as a person or a model would type it.
func ParseID(id string) (Ref, error) {
	whole, part, isPart := strings.Cut(strings.Trim(id, " \t\r\n[]"), ".")
	n, err := strconv.ParseUint(whole, 36, 64)
	n *= unmix
	ref := Ref{Store: Store(n >> seqBits), Seq: n & MaxSeq}
	if err == nil && isPart {
		_, err = fmt.Sscanf(part, "%d-%d", &ref.Start, &ref.End)
	}
	if err != nil || len(whole) != idWidth || ref.Seq == 0 || isPart && (ref.Start < 0 || ref.End <= ref.Start) {
		return Ref{}, Invalid.Errorf("%s is not a message id: copy one from a message's label", Quote(id))
	}
	return ref, nil
}
