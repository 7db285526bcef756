package faulttest

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/meshmail/meshmail/mesh/message"
)

// Places in the deliveries of sound.
const (
	firstMail = iota
	secondMail
	repeatedMail
	failedMail
	livePost
	replayedPost
	postToCat
	nextPostToCat
	request
	repeatedRequest
	reply
)

// sound returns a history with everything in it that the rules allow. Delivery i happens in second i.
func sound() *History {
	h := &History{Members: map[string][]string{"news": {"ann", "bob", "cat"}, "work": {"bob", "cat"}}}
	send := func(s Send) message.Item {
		h.Sends = append(h.Sends, s)
		it := message.Item{ID: "id of " + s.Text, Kind: s.Kind, From: s.From, Text: s.Text, ReplyTo: s.ReplyTo}
		if s.Text != "failed" {
			h.Sends[len(h.Sends)-1].ID = it.ID
		}
		if s.Kind == message.Channel {
			it.Channel = s.To
		}
		if s.Kind == message.Anycast {
			it.Role = s.To
		}
		return it
	}
	fromAnn := func(kind message.Kind, to, text string) message.Item {
		return send(Send{Kind: kind, From: "ann", To: to, Text: text})
	}
	show := func(reader string, items ...message.Item) {
		for _, it := range items {
			at := time.Unix(int64(len(h.Deliveries)), 0)
			h.Deliveries = append(h.Deliveries, Delivery{reader, it, at, at})
		}
	}
	failed, one, two := fromAnn(message.DM, "bob", "failed"), fromAnn(message.DM, "bob", "one"), fromAnn(message.DM, "bob", "two")
	old, fresh := fromAnn(message.Channel, "news", "old"), fromAnn(message.Channel, "news", "fresh")
	task := fromAnn(message.Anycast, "work", "task")
	show("bob", one, two, one, failed, fresh, old)
	show("cat", old, fresh, task)
	show("bob", task)
	show("ann", send(Send{Kind: message.DM, From: "bob", To: "ann", Text: "done", ReplyTo: task.ID}))
	h.Deliveries[repeatedMail].Redelivered, h.Deliveries[repeatedRequest].Redelivered = true, true
	h.Deliveries[replayedPost].Replay = true
	return h
}

func TestCheckerFindsWhatIsPlanted(t *testing.T) {
	lose := func(from, to int) func(*History) {
		return func(h *History) { h.Deliveries = slices.Delete(h.Deliveries, from, to+1) }
	}
	swap := func(i, j int) func(*History) {
		return func(h *History) { h.Deliveries[i], h.Deliveries[j] = h.Deliveries[j], h.Deliveries[i] }
	}
	unmarkAndCrash := func(second int64) func(*History) {
		return func(h *History) {
			h.Deliveries[repeatedMail].Redelivered, h.Crashes = false, []time.Time{time.Unix(second, 0)}
		}
	}
	deadLetter := func(h *History) {
		d := h.Deliveries[reply]
		d.ID, d.Text, d.Outcome = "notice", "taken five times", message.Dead
		h.Deliveries = append(h.Deliveries, d)
	}
	noReply := func(h *History) {
		h.Sends, h.Deliveries = h.Sends[:len(h.Sends)-1], slices.Delete(h.Deliveries, reply, reply+1)
	}
	for name, c := range map[string]struct {
		plant func(*History)
		want  Rule
	}{
		"nothing":                    {func(*History) {}, ""},
		"a failed send is lost":      {lose(failedMail, failedMail), ""},
		"lost mail":                  {lose(secondMail, secondMail), Delivered},
		"a post misses one member":   {lose(postToCat, postToCat), Delivered},
		"a request misses everyone":  {lose(request, repeatedRequest), Delivered},
		"invented mail":              {func(h *History) { h.Deliveries[failedMail].Text = "other" }, Genuine},
		"a false sender":             {func(h *History) { h.Deliveries[failedMail].From = "cat" }, Genuine},
		"the wrong reader":           {func(h *History) { h.Deliveries[failedMail].Reader = "cat" }, Genuine},
		"swapped posts":              {swap(postToCat, nextPostToCat), InOrder},
		"swapped mail":               {swap(firstMail, secondMail), InOrder},
		"replay ahead of live":       {func(h *History) { h.Deliveries[livePost].Replay, h.Deliveries[replayedPost].Replay = true, false }, InOrder},
		"a repeat under a new id":    {func(h *History) { h.Deliveries[repeatedMail].ID = "other" }, SameID},
		"an id used twice":           {func(h *History) { h.Deliveries[failedMail].ID = "id of one" }, SameID},
		"an unmarked repeat":         {func(h *History) { h.Deliveries[repeatedMail].Redelivered = false }, Marked},
		"unmarked at another holder": {func(h *History) { h.Deliveries[repeatedRequest].Redelivered = false }, Marked},
		"unmarked across a crash":    {unmarkAndCrash(secondMail), ""},
		"unmarked before a crash":    {unmarkAndCrash(reply), Marked},
		"no reply":                   {noReply, OneReply},
		"two replies":                {deadLetter, OneReply},
		"a dead letter alone":        {func(h *History) { deadLetter(h); noReply(h) }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			h := sound()
			c.plant(h)
			broken := h.Check().Broken
			if got := append(slices.Collect(maps.Keys(broken)), ""); len(broken) > 1 || got[0] != c.want {
				t.Fatalf("want %q broken, got %q", c.want, broken)
			}
		})
	}
}
