package wire

import (
	"bytes"
	"errors"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/vmihailenco/msgpack/v5"
)

// One kind of record as three releases know it: the first, one that adds fields, and one that raises its version.
type (
	firstLetter struct {
		Text string `msgpack:"text"`
	}
	laterLetter struct {
		Text  string   `msgpack:"text"`
		Count int      `msgpack:"-" added:"count"`
		Tags  []string `msgpack:"-" added:"tags"`
		Place *place   `msgpack:"-" added:"place"`
	}
	raisedLetter firstLetter

	place struct {
		Name string `msgpack:"name"`
	}
	// folder holds a record, and has an added field of the same name as one of that record's.
	folder struct {
		Letter laterLetter `msgpack:"letter"`
		Count  int         `msgpack:"-" added:"count"`
	}
)

func (firstLetter) Schema() Schema  { return Schema{"letter", 1} }
func (laterLetter) Schema() Schema  { return Schema{"letter", 1} }
func (raisedLetter) Schema() Schema { return Schema{"letter", 2} }
func (folder) Schema() Schema       { return Schema{"folder", 1} }

var fullLetter = laterLetter{"hi", 3, []string{"a", "b"}, &place{"here"}}

func decodesAs[R any, P interface {
	*R
	Record
}](t *testing.T, data []byte, want R) {
	t.Helper()
	var got R
	if err := Decode(data, P(&got)); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v; want %+v", got, err, want)
	}
}

// withAdded returns a first letter that is followed by one added field.
func withAdded(name string, value []byte) []byte {
	added, _ := msgpack.Marshal(map[string][]byte{name: value})
	return append(Encode(firstLetter{"hi"}), added...)
}

func TestRaisingOneVersionLeavesOtherKindsReadable(t *testing.T) {
	old := EnvelopeSchema
	EnvelopeSchema.Version++
	envelope, pointer, piece := Encode(Envelope{From: "ann", Text: "hi"}), Encode(Pointer(7)), Encode(Bytes("x"))
	EnvelopeSchema = old

	if _, err := Open(envelope, "ann"); !errors.Is(err, ErrNewer) {
		t.Fatalf("the raised kind gave %v", err)
	}
	decodesAs(t, pointer, Pointer(7))
	decodesAs(t, piece, Bytes("x"))
}

func TestRaisedKindReadsItsEarlierVersion(t *testing.T) {
	decodesAs(t, Encode(firstLetter{"hi"}), raisedLetter{"hi"})
}

func TestAddedFieldsRoundTrip(t *testing.T) {
	decodesAs(t, Encode(fullLetter), fullLetter)
	decodesAs(t, Encode(&fullLetter), fullLetter)
	decodesAs(t, Encode(folder{fullLetter, 9}), folder{fullLetter, 9})
	decodesAs(t, Encode(folder{Count: 9}), folder{Count: 9})
}

func TestAddedFieldsLeaveTheBodyAsItWas(t *testing.T) {
	first := Encode(firstLetter{"hi"})
	if unset, set := Encode(laterLetter{Text: "hi"}), Encode(fullLetter); !bytes.Equal(unset, first) || !bytes.HasPrefix(set, first) {
		t.Fatalf("%x became %x, and with the fields set %x", first, unset, set)
	}
	decodesAs(t, first, laterLetter{Text: "hi"})
	decodesAs(t, Encode(fullLetter), firstLetter{"hi"})
}

// A decoder that recursed into this many arrays would overflow its stack, which ends the process.
var deeplyNested = append(bytes.Repeat([]byte{0x91}, 20<<20), 0xc0)

func TestUnknownFieldsAreNeverParsed(t *testing.T) {
	decodesAs(t, withAdded("unknown", deeplyNested), laterLetter{Text: "hi"})
	decodesAs(t, withAdded("unknown", []byte{0xc1}), laterLetter{Text: "hi"}) // no msgpack value starts so
	for name, data := range map[string][]byte{
		"in the body":         slices.Concat([]byte("\x92\x01\x81\xa1x"), deeplyNested),
		"not wrapped":         slices.Concat(Encode(firstLetter{}), []byte("\x81\xa1x"), deeplyNested),
		"inside an added one": withAdded("place", slices.Concat([]byte("\x81\xa1x"), deeplyNested)),
	} {
		if Decode(data, new(laterLetter)) == nil {
			t.Errorf("an unknown field %s was accepted", name)
		}
	}
}

// addedSeeds are what may follow a body: two sound maps, then damaged ones.
var addedSeeds = []string{
	"\x81\xa5count\xc4\x01\x03",
	"\x82\xa1x\xc4\x03\x91\x91\xc0\xa4tags\xc4\x03\x91\xa1a",
	"\x81\xa5count\xc4\x02\xa1x",
	"\x81\xa5count\xc4\x05\x03",
	"\x82\xa5count\xc4\x01\x03",
	"\x91\x01",
	"\xdf\xff\xff\xff\xff",
	"\x81\xdb\xff\xff\xff\xff",
	"\x81\xa1x\xc6\xff\xff\xff\xff",
	"\x81\xa4tags\xc4\x05\xdd\xff\xff\xff\xff",
}

func TestDamagedAddedFieldsAreRefusedCheaply(t *testing.T) {
	for _, added := range addedSeeds[2:] {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := Decode(append(Encode(firstLetter{"hi"}), added...), new(laterLetter))
		runtime.ReadMemStats(&after)
		if err == nil || !strings.Contains(err.Error(), "added fields of a letter") {
			t.Errorf("%q gave %v", added, err)
		}
		// msgpack makes room for up to a million elements on a length's word alone.
		if used := after.TotalAlloc - before.TotalAlloc; used > 40<<20 {
			t.Errorf("%q took %d bytes", added, used)
		}
	}
}

func FuzzAddedFields(f *testing.F) {
	f.Add(Encode(fullLetter)[len(Encode(firstLetter{"hi"})):])
	for _, added := range addedSeeds {
		f.Add([]byte(added))
	}
	f.Fuzz(func(t *testing.T, added []byte) {
		var letter laterLetter
		if Decode(append(Encode(firstLetter{"hi"}), added...), &letter) != nil {
			return
		}
		if letter.Text != "hi" {
			t.Fatalf("added fields changed the body to %q", letter.Text)
		}
		decodesAs(t, Encode(letter), letter)
	})
}
