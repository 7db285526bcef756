package broker

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"io"
	"math/bits"
	"slices"

	"github.com/minio/highwayhash"
)

// nats-server keeps a stream in block files, each a run of records, in little-endian order:
//
//	length(4) sequence(8) time(8) subject length(2) subject [header length(4) header] body checksum(8)
//
// It has no API that checks or mends them. At a bad record it cuts the file off when it starts,
// and skips the record without a report while it runs. Tests pin the format against its files.
const (
	recordHead  = 22
	checksumLen = 8
	minRecord   = recordHead + checksumLen
	maxRecord   = 32 << 20

	hasHeader = 1 << 31 // in the length
	erased    = 1 << 63 // in the sequence
	tombstone = 1 << 62 // in the sequence: the message of that sequence was removed

	// maxSearched bounds the search for a flipped bit, whose time grows with the square of the length.
	maxSearched = 16 << 10
)

var le = binary.LittleEndian

// checksummer computes the checksums of one block, or of a stream's other files.
type checksummer struct{ hash hash.Hash64 }

func newChecksummer(key string) checksummer {
	sum := sha256.Sum256([]byte(key))
	h, _ := highwayhash.New64(sum[:]) // fails only on a key of another length
	return checksummer{h}
}

func (c checksummer) sum(parts ...[]byte) uint64 {
	c.hash.Reset()
	for _, part := range parts {
		_, _ = c.hash.Write(part)
	}
	return c.hash.Sum64()
}

// record is the bytes of one record.
type record []byte

func (r record) seq() uint64     { return le.Uint64(r[4:]) &^ (erased | tombstone) }
func (r record) isMessage() bool { return le.Uint64(r[4:])&(erased|tombstone) == 0 }
func (r record) time() int64     { return int64(le.Uint64(r[12:])) }

// statedLength is the length of the record that starts data, or 0 if no record could have it.
func statedLength(data []byte) int {
	if len(data) < 4 {
		return 0
	}
	if n := int(le.Uint32(data) &^ hasHeader); n >= minRecord && n <= maxRecord {
		return n
	}
	return 0
}

// sound reports whether r is exactly one undamaged record.
func (c checksummer) sound(r record) bool {
	if len(r) < minRecord || statedLength(r) != len(r) {
		return false
	}
	subjectEnd, end := recordHead+int(le.Uint16(r[20:])), len(r)-checksumLen
	rest := subjectEnd
	if le.Uint32(r)&hasHeader != 0 {
		rest += 4
	}
	return rest <= end && c.sum(r[4:20], r[recordHead:subjectEnd], r[rest:end]) == le.Uint64(r[end:])
}

// fixHeaderLength corrects a record's header length, and reports whether it was wrong. The checksum does not
// cover that field, and a wrong one makes the message unreadable. It acts only on a length that is one bit away
// from the header's blank line, since a member can send a header that lacks that line or has two.
func (r record) fixHeaderLength() bool {
	if le.Uint32(r)&hasHeader == 0 {
		return false
	}
	field, blank := r[recordHead+int(le.Uint16(r[20:])):len(r)-checksumLen], []byte("\r\n\r\n")
	stated, rest := le.Uint32(field), field[4:]
	if int(stated) <= len(rest) && bytes.HasSuffix(rest[:stated], blank) {
		return false
	}
	at := bytes.Index(rest, blank)
	if at < 0 || bits.OnesCount32(stated^uint32(at+len(blank))) != 1 {
		return false
	}
	le.PutUint32(field, uint32(at+len(blank)))
	return true
}

// first returns the sound record that starts data, or nil.
func (c checksummer) first(data []byte) record {
	if n := statedLength(data); n <= len(data) && c.sound(data[:n]) {
		return data[:n]
	}
	return nil
}

// scan visits a block's records up to the first bad one, and reports whether there is none.
func (c checksummer) scan(block io.Reader, visit func(record)) (sound bool, err error) {
	in := bufio.NewReaderSize(block, 32<<10)
	for r := record(nil); ; visit(r) {
		head, err := in.Peek(4)
		if err != nil && !errors.Is(err, io.EOF) {
			return false, err
		} else if len(head) == 0 {
			return true, nil
		}
		n := statedLength(head)
		r = slices.Grow(r[:0], n)[:n]
		if _, err := io.ReadFull(in, r); errors.Is(err, io.ErrUnexpectedEOF) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		if !c.sound(r) || r.fixHeaderLength() {
			return false, nil
		}
	}
}

// salvaged is what can be saved of a damaged block.
type salvaged struct {
	data []byte
	// mended holds the sequences of the messages in which a flipped bit was corrected.
	mended []uint64
	// dropped says that bytes were left out, and droppedEnd that the last ones were.
	dropped, droppedEnd bool
}

// salvage returns a block without its bad records. nats-server takes the gaps for removed messages.
func (c checksummer) salvage(data []byte) (s salvaged) {
	for len(data) > 0 {
		r := c.first(data)
		bad := r == nil
		if bad {
			r = c.mend(data)
		}
		if r != nil && (bad || r.fixHeaderLength()) && r.isMessage() {
			s.mended = append(s.mended, r.seq())
		}
		if s.droppedEnd = r == nil; s.droppedEnd {
			s.dropped, data = true, data[c.next(data):]
			continue
		}
		s.data, data = append(s.data, r...), data[len(r):]
	}
	return s
}

// mend returns the record that starts data if flipping one bit makes it sound. A wrong guess would
// have to match a checksum of 64 bits.
func (c checksummer) mend(data []byte) (r record) {
	searched := 4
	if n := statedLength(data); n <= min(len(data), maxSearched) {
		searched = max(searched, n)
	}
	flipUntil(data[:min(searched, len(data))], func() bool { r = c.first(data); return r != nil })
	return r
}

// flipUntil leaves flipped the first bit of data that makes isSound true, if there is one.
func flipUntil(data []byte, isSound func() bool) {
	for bit := range 8 * len(data) {
		if data[bit/8] ^= 1 << (bit % 8); isSound() {
			return
		}
		data[bit/8] ^= 1 << (bit % 8)
	}
}

// next returns where records resume after the bad one that starts data. A sender can put a well-formed
// record, in anyone's name, inside a message's body. So a sound record counts only if the lengths
// lead to it from the bad one, or from it to the very end of the block.
func (c checksummer) next(data []byte) int {
	if n := statedLength(data); n > 0 && n < len(data) && c.first(data[n:]) != nil {
		return n
	}
	for at := 1; at < len(data); at++ {
		end := at
		for end < len(data) && statedLength(data[end:]) > 0 {
			end += statedLength(data[end:])
		}
		if end == len(data) && c.first(data[at:]) != nil {
			return at
		}
	}
	return len(data)
}

// tombstoneAt returns the record by which nats-server remembers a stream's last sequence without its message.
func (c checksummer) tombstoneAt(seq uint64, time int64) record {
	r := le.AppendUint64(le.AppendUint64(le.AppendUint32(nil, minRecord), seq|tombstone), uint64(time))
	return le.AppendUint64(le.AppendUint16(r, 0), c.sum(r[4:20]))
}
