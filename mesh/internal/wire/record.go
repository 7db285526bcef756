package wire

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
)

// Record is anything stored on the broker. Its bytes are the msgpack array [version, body],
// and then, if any is set, a map of the fields that were added since that version.
//
// A field is added by tagging it `msgpack:"-" added:"name"`. Every release stops reading at
// the end of the body or skips the names that it lacks, and drops them if it rewrites the
// record. So the record must still be right without the field; otherwise raise its version.
type Record interface{ Schema() Schema }

// Bytes is a piece of an artifact.
type Bytes []byte

// Schema implements Record.
func (Bytes) Schema() Schema { return PieceSchema }

// Pointer is the sequence of the post that a mention is in.
type Pointer uint64

// Schema implements Record.
func (Pointer) Schema() Schema { return PointerSchema }

// ErrNewer marks a record that a later release wrote. It must be left as it is.
var ErrNewer = errors.New("written by a newer meshmail: upgrade this one")

// Encode returns a record's bytes.
func Encode(r Record) []byte {
	var buf bytes.Buffer
	marshal(&buf, []any{r.Schema().Version, r})
	var added []any
	value := reflect.Indirect(reflect.ValueOf(r))
	for _, f := range addedFields(value.Type()) {
		if field := value.FieldByIndex(f.index); !field.IsZero() {
			// Wrapped as bytes, so that a reader skips it without parsing it.
			var wrapped bytes.Buffer
			marshal(&wrapped, field.Interface())
			added = append(added, f.name, wrapped.Bytes())
		}
	}
	if added != nil {
		_ = msgpack.NewEncoder(&buf).EncodeMapLen(len(added) / 2) // a buffer takes every write
		marshal(&buf, added...)
	}
	return buf.Bytes()
}

func marshal(buf *bytes.Buffer, values ...any) {
	enc := msgpack.GetEncoder()
	defer msgpack.PutEncoder(enc)
	enc.Reset(buf)
	enc.UseCompactInts(true)
	if err := enc.EncodeMulti(values...); err != nil {
		panic(err) // only a type that msgpack cannot encode gets here
	}
}

// Decode reads a record's bytes into r, which is a pointer.
func Decode(data []byte, r Record) error {
	dec, rest := msgpack.GetDecoder(), bytes.NewReader(data)
	defer msgpack.PutDecoder(dec)
	strictly(dec, rest)
	if n, err := dec.DecodeArrayLen(); err != nil || n != 2 {
		return errors.New("not a meshmail record")
	}
	switch version, err := dec.DecodeInt(); {
	case err != nil || version < 1:
		return errors.New("the record has no version")
	case version > r.Schema().Version:
		return ErrNewer
	}
	if err := dec.Decode(r); err != nil || rest.Len() == 0 {
		return err
	}
	if err := decodeAdded(dec, reflect.ValueOf(r).Elem()); err != nil {
		return fmt.Errorf("the added fields of a %s: %w", r.Schema().Name, err)
	}
	return nil
}

// strictly points dec at data. Skipping an unknown field would recurse as deep as a sender cares to nest it.
func strictly(dec *msgpack.Decoder, data *bytes.Reader) *msgpack.Decoder {
	dec.Reset(data)
	dec.DisallowUnknownFields(true)
	return dec
}

func decodeAdded(dec *msgpack.Decoder, record reflect.Value) error {
	known := addedFields(record.Type())
	n, err := dec.DecodeMapLen()
	for ; n > 0 && err == nil; n-- {
		name, nameErr := dec.DecodeString()
		wrapped, valueErr := dec.DecodeString()
		i := slices.IndexFunc(known, func(f addedField) bool { return f.name == name })
		if err = cmp.Or(nameErr, valueErr); err == nil && i >= 0 {
			err = strictly(msgpack.NewDecoder(nil), bytes.NewReader([]byte(wrapped))).DecodeValue(record.FieldByIndex(known[i].index))
		}
	}
	return err
}

type addedField struct {
	name  string
	index []int
}

var addedByType sync.Map

// addedFields lists a record's added fields, with those of any record that it holds, as a copy holds an envelope.
func addedFields(t reflect.Type) (fields []addedField) {
	if cached, ok := addedByType.Load(t); ok {
		return cached.([]addedField)
	}
	for i := 0; t.Kind() == reflect.Struct && i < t.NumField(); i++ {
		f := t.Field(i)
		if name := f.Tag.Get("added"); name != "" {
			fields = append(fields, addedField{name, f.Index})
		} else if f.Type.Implements(reflect.TypeFor[Record]()) {
			for _, inner := range addedFields(f.Type) {
				fields = append(fields, addedField{f.Tag.Get("msgpack") + "." + inner.name, slices.Concat(f.Index, inner.index)})
			}
		}
	}
	addedByType.Store(t, fields)
	return fields
}
