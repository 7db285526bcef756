package message

import (
	"errors"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestIDsRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := Ref{Store: StoreOf(rapid.String().Draw(t, "stream")), Seq: rapid.Uint64Range(1, 1<<seqBits-1).Draw(t, "seq")}
		whole := Item{ID: want.ID(), Text: "abcdef"}
		if got, err := ParseID(" [" + strings.ToUpper(whole.ID) + "]\r\n"); got != want {
			t.Fatalf("got %+v, %v", got, err)
		}
		part := whole.Slice(1, 6).Slice(1, 3)
		want.Start, want.End = 2, 4
		if got, err := ParseID(part.ID); got != want || part.Text != "cd" || part.Part.Total != 6 {
			t.Fatalf("%+v gave %+v, %v", part, got, err)
		}
	})
}

func TestParseName(t *testing.T) {
	for typed, want := range map[string]string{
		" @Bob\r\n": "bob", "#a_b-9": "a_b-9", strings.Repeat("a", 64): strings.Repeat("a", 64),
		"": "", "@": "", "@@a": "", "a b": "", "a.b": "", "*": "", ">": "", "\u212a": "", strings.Repeat("a", 65): "",
	} {
		if got, err := ParseName("agent", typed); got != want || (want == "") != errors.Is(err, Invalid) {
			t.Errorf("ParseName(%q) = %q, %v", typed, got, err)
		}
	}
}
