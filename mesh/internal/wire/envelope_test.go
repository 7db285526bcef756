package wire

import (
	"bytes"
	"encoding/hex"
	"reflect"
	"strings"
	"testing"

	"github.com/meshmail/meshmail/mesh/message"
)

// Stored mail must open in every later release, so these bytes never change.
func TestFormat1Opens(t *testing.T) {
	stored, _ := hex.DecodeString("920183a466726f6da3616e6ea474657874a26869a57175696574c3")
	got, err := Open(stored, "ann")
	if want := (Envelope{From: "ann", Text: "hi", Quiet: true}); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func FuzzOpen(f *testing.F) {
	f.Add(Encode(Envelope{From: "ann", Text: "hi", Mentions: []string{"bob"}, ReplyTo: message.StoreOf("x").ID(1), Outcome: message.Done}))
	f.Add([]byte("\x92\x01\x81\xa4text\xdb\xff\xff\xff\xff"))
	f.Add([]byte("\x92\x01\x81\xa8mentions\xdd\xff\xff\xff\xff"))
	f.Add([]byte("\x92\x02\xc0"))
	for _, added := range addedSeeds {
		f.Add(append(Encode(Envelope{From: "ann", Text: "hi"}), added...))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		e, err := Open(data, "ann")
		if err != nil {
			return
		}
		if e.From != "ann" || message.CheckText(e.Text) != nil || strings.ContainsAny(e.ReplyTo+e.Thread+string(e.Outcome), " \r\n[]") {
			t.Fatalf("accepted %+v", e)
		}
		if again, err := Open(Encode(e), "ann"); err != nil || !bytes.Equal(Encode(again), Encode(e)) {
			t.Fatalf("%+v came back as %+v, %v", e, again, err)
		}
	})
}
