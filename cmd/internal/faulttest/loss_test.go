package faulttest

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
)

func TestCheckerJudgesLossAfterDamage(t *testing.T) {
	// All of sound's sends begin in second 1.
	damage := func(from, at int64, about ...string) []Damage {
		d := Damage{From: time.Unix(from, 0), At: time.Unix(at, 0)}
		for _, a := range about {
			d.Reports = append(d.Reports, Report{"log", a})
		}
		return []Damage{d}
	}
	for name, c := range map[string]struct {
		lose    []int
		damages []Damage
		receipt mail.State
		want    Rule
	}{
		"damage that loses nothing":     {nil, damage(0, 2), mail.Read, ""},
		"a loss told by mailbox":        {[]int{secondMail}, damage(0, 2, "bob"), mail.Stored, ""},
		"a loss told by id":             {[]int{secondMail}, damage(0, 2, "id of two"), mail.Failed, ""},
		"a silent loss":                 {[]int{secondMail}, damage(0, 2), "", Reported},
		"a report of something else":    {[]int{secondMail}, damage(0, 2, "cat", "id of one"), "", Reported},
		"a report of earlier damage":    {[]int{secondMail}, append(damage(-2, -1, "bob"), damage(0, 2)...), "", Reported},
		"a loss after the damage":       {[]int{secondMail}, damage(-1, 0, "bob"), "", Delivered},
		"a loss before the damage":      {[]int{secondMail}, damage(2, 3, "bob"), "", Delivered},
		"lost mail that is called read": {[]int{secondMail}, damage(0, 2, "bob"), mail.Read, Truthful},
		"a post silently lost to one":   {[]int{postToCat}, damage(0, 2), "", Reported},
		"a lost reply that is told":     {[]int{reply}, damage(0, 2, "ann"), "", ""},
		"a lost reply that is not":      {[]int{reply}, damage(0, 2, "work"), "", Reported},
		"a request lost and told":       {[]int{reply, repeatedRequest, request}, damage(0, 2, "work", "ann"), "", ""},
		"a request lost without a word": {[]int{reply, repeatedRequest, request}, damage(0, 2, "ann"), "", Reported},
	} {
		t.Run(name, func(t *testing.T) {
			h := sound()
			for i := range h.Sends {
				if h.Sends[i].Began = time.Unix(1, 0); h.Sends[i].Text == "two" {
					h.Sends[i].Receipt = c.receipt
				}
			}
			for _, i := range c.lose {
				h.Deliveries = slices.Delete(h.Deliveries, i, i+1)
			}
			h.Damages = c.damages
			broken := h.Check().Broken
			if got := append(slices.Collect(maps.Keys(broken)), ""); len(broken) > 1 || got[0] != c.want {
				t.Fatalf("want %q broken, got %q", c.want, broken)
			}
		})
	}
}

func TestDamageExcusesNoReuseOfAnID(t *testing.T) {
	h := sound()
	h.Damages = []Damage{{At: time.Unix(1, 0), Reports: []Report{{"log", "bob"}}}}
	h.Sends = append(h.Sends, Send{Kind: h.Sends[1].Kind, From: "ann", To: "bob", Text: "new", ID: h.Sends[1].ID})
	if broken := h.Check().Broken; len(broken[SameID]) != 1 {
		t.Fatalf("got %q", broken)
	}
}

func TestRequestSeenAndThenLostMustBeReported(t *testing.T) {
	h := sound()
	h.Sends, h.Deliveries = h.Sends[:len(h.Sends)-1], h.Deliveries[:reply]
	h.Damages = []Damage{{At: time.Unix(1, 0)}}
	if broken := h.Check().Broken; len(broken) != 1 || len(broken[Reported]) != 1 {
		t.Fatalf("got %q", broken)
	}
}

func TestOnlyDamageLetsTheMeshFailARequest(t *testing.T) {
	h := sound()
	h.Sends, h.Deliveries[reply].Outcome = h.Sends[:len(h.Sends)-1], message.Failed
	if broken := h.Check().Broken; len(broken[Genuine]) != 1 {
		t.Fatalf("without damage: %q", broken)
	}
	h.Damages = []Damage{{At: time.Unix(1, 0)}}
	if broken := h.Check().Broken; len(broken) != 0 {
		t.Fatalf("after damage: %q", broken)
	}
}
