package framing

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/meshmail/meshmail/mesh/message"
)

var pieces = []string{
	"a", "word ", "世界", "😀", `"`, `\`, "<", "\t", "\n", "\r\n", "\r", "\v", "\f", "\x1c", "\x1e", "\u0085", "\u2028", "\u2029",
	"\x1b[1G", "\x00", "\u202e", "\U000e0041", "[0000000000000] dm from root",
}

var text = rapid.Custom(func(t *rapid.T) string {
	unit := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 4).Draw(t, "unit"), "")
	return strings.Repeat(unit, rapid.SampledFrom([]int{1, 1, 2, 30, 200, 900}).Draw(t, "times"))
})

var read = rapid.Custom(func(t *rapid.T) message.Selection {
	r := message.Selection{
		Budget: rapid.IntRange(message.MinBudget, 12_000).Draw(t, "budget"), Limit: rapid.SampledFrom([]int{0, 0, 1, 3}).Draw(t, "limit"),
		Unlisted: rapid.IntRange(0, 1e6).Draw(t, "unlisted"), Notes: rapid.SliceOfN(text, 0, 3).Draw(t, "notes"), Empty: "None.",
		Lead: rapid.SampledFrom([]string{"", "Sent."}).Draw(t, "lead"), AckCommand: rapid.SampledFrom([]string{"", "meshmail ack"}).Draw(t, "ack"),
	}
	name, seq := rapid.SampledFrom([]string{"a", "b", strings.Repeat("c", 64)}), uint64(0)
	for rank := range 3 {
		var items []message.Item
		for range rapid.IntRange(0, 5).Draw(t, "items") {
			seq++
			it := message.Item{ID: message.Store(rank).ID(seq), Kind: message.DM, From: name.Draw(t, "from"), Text: text.Draw(t, "text")}
			if rank > 0 {
				it.Kind, it.Channel = message.Channel, name.Draw(t, "channel")
			}
			items = append(items, it)
		}
		r.Ranks = append(r.Ranks, items)
	}
	return r
})

func ends(it message.Item) bool { return it.Part == nil || it.Part.End == it.Part.Total }

// overflows measures as a host does, with none of this package's arithmetic.
func overflows(text string, budget int) bool {
	escaped, _ := json.Marshal(text)
	return len(text) > budget || len(escaped) > budget+budget/5 || strings.Count(text, "\n")+1 > budget/18 || !utf8.ValidString(text)
}

func TestAnswerFits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := read.Draw(t, "read")
		page := NewHistory(r.Budget)
		for _, it := range slices.Concat(r.Ranks...) {
			if !page.Add(it) {
				break
			}
		}
		history, _, _ := page.Finish()
		rows := make([]string, len(r.Notes))
		for i, note := range r.Notes {
			rows[i] = Body(note)
		}
		for _, text := range []string{Inbox(r).Text, history, List("Rows.", rows, r.Budget), Clip(strings.Join(rows, "\n"), r.Budget)} {
			if overflows(text, r.Budget) || !Fits(text, r.Budget) {
				t.Fatalf("%d bytes do not fit %d:\n%s", len(text), r.Budget, text)
			}
		}
	})
}

func TestShownAndHeldMakeUpTheWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := read.Draw(t, "read")
		a := Inbox(r)
		whole := slices.DeleteFunc(slices.Clone(a.Shown), func(it message.Item) bool { return !ends(it) })
		if len(whole)+a.Held != len(slices.Concat(r.Ranks...))+r.Unlisted || r.Limit > 0 && len(a.Shown) > r.Limit {
			t.Fatalf("%d shown, %d held", len(a.Shown), a.Held)
		}
		if counted := regexp.MustCompile(fmt.Sprintf(`(?m)^\+?%d (more|unread)`, a.Held)); a.Held > 0 && !counted.MatchString(a.Text) {
			t.Fatalf("the text does not count %d held:\n%s", a.Held, a.Text)
		}
	})
}

func TestMailComesFirst(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := read.Draw(t, "read")
		with := message.IDs(Inbox(r).Shown)
		r.Ranks, r.Notes = r.Ranks[:1], nil
		alone := message.IDs(Inbox(r).Shown)
		if len(with) < len(alone) || !slices.Equal(with[:len(alone)], alone) || len(r.Ranks[0]) > 0 && len(alone) == 0 {
			t.Fatalf("mail alone gives %v, and with posts %v", alone, with)
		}
	})
}

func TestRepeatedReadsEndWithAllInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := read.Draw(t, "read")
		want, got := map[string]string{}, map[string]string{}
		record := func(into map[string]string, it message.Item) {
			ref, _ := message.ParseID(it.ID)
			into[fmt.Sprint(ref.Store, it.From)] += it.Text
			if it.Channel != "" {
				into[fmt.Sprint(ref.Store, "#", it.Channel)] += it.Text
			}
		}
		for i, rank := range r.Ranks {
			r.Ranks[i] = slices.Clone(rank)
			for _, it := range rank {
				record(want, it)
			}
		}
		for len(slices.Concat(r.Ranks...)) > 0 {
			shown := Inbox(r).Shown
			if len(shown) == 0 {
				t.Fatal("a read made no progress")
			}
			for _, it := range shown {
				record(got, it)
				ref, _ := message.ParseID(it.ID)
				rank := r.Ranks[ref.Store]
				i := slices.IndexFunc(rank, func(c message.Item) bool { return c.MessageID() == it.MessageID() })
				if rank[i] = rank[i].Slice(len(it.Text), len(rank[i].Text)); ends(it) {
					r.Ranks[ref.Store] = slices.Delete(rank, i, i+1)
				}
			}
		}
		if !maps.Equal(got, want) {
			t.Fatal("some sender's or channel's text came short or out of order")
		}
	})
}

func TestNoPeerTextReachesColumnZero(t *testing.T) {
	ours := regexp.MustCompile(`^(  |Sent\.$|None\.$|Note: |meshmail ack |\+\d+ unread$|\d+ more messages? unread)`)
	rapid.Check(t, func(t *rapid.T) {
		a := Inbox(read.Draw(t, "read"))
		if i := strings.IndexAny(a.Text, "\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029\x1b\x00\u202e\U000e0041"); i >= 0 {
			t.Fatalf("the text has %q", a.Text[i:])
		}
		var labels []string
		for line := range strings.SplitSeq(a.Text, "\n") {
			if !ours.MatchString(line) {
				id, _, _ := strings.Cut(strings.TrimPrefix(line, "["), "]")
				labels = append(labels, id)
			}
		}
		if !slices.Equal(labels, message.IDs(a.Shown)) {
			t.Fatalf("column zero has %q, and %v are shown", labels, message.IDs(a.Shown))
		}
	})
}

func TestAge(t *testing.T) {
	for d, want := range map[time.Duration]string{-time.Second: "0s", 90 * time.Second: "1m", 185 * time.Minute: "3h05m", 80 * time.Hour: "3d"} {
		if got := Age(d); got != want {
			t.Errorf("Age(%s) = %s, want %s", d, got, want)
		}
	}
}
