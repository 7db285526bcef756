package faulttest

import (
	"fmt"
	"slices"

	"github.com/meshmail/meshmail/mesh/message"
)

// Rule is a promise that a history can break.
type Rule string

// The rules.
const (
	Delivered Rule = "every send that returned an id is delivered"
	Genuine   Rule = "nothing comes from nowhere"
	InOrder   Rule = "each sender's first deliveries are in order"
	SameID    Rule = "a repeat keeps its id, and no id is given twice"
	Marked    Rule = "a repeat is marked unless a broker crashed"
	OneReply  Rule = "an anycast's sender gets one reply"
	Reported  Rule = "what damage loses is reported"
	Truthful  Rule = "no receipt calls a message read that nobody was shown"
)

// Verdict is what Check found.
type Verdict struct {
	// Broken holds each rule's violations, and is empty for a sound history.
	Broken map[Rule][]string
	// Repeats counts deliveries after the first, and Excused those that a crash left unmarked.
	Repeats, Excused int
	// Dead counts the requests whose one reply said that they had used up their tries.
	Dead int
	// Lost counts the messages that damage lost, and Told how many of them each source reported.
	Lost int
	Told map[string]int
}

// receipt is one message at one reader.
type receipt struct{ reader, text string }

// lane is a run of messages that a reader must first see in order.
type lane struct {
	reader, from, series, to string
	kind                     message.Kind
	replay                   bool
}

type checker struct {
	*History
	Verdict
	sends    map[string]int    // by text, the place in Sends
	ids      map[string]string // by text
	texts    map[string]string // by id
	last     map[receipt]*Delivery
	unmarked map[string]*Delivery // by text, a request's unmarked delivery to any holder
	reached  map[lane]int
	replies  map[receipt][]string // by asker and request id
}

// Check applies every rule to a history whose readers have read all there is.
func (h *History) Check() Verdict {
	c := checker{
		History: h, Verdict: Verdict{Broken: map[Rule][]string{}, Told: map[string]int{}},
		sends: map[string]int{}, ids: map[string]string{}, texts: map[string]string{}, last: map[receipt]*Delivery{},
		unmarked: map[string]*Delivery{}, reached: map[lane]int{}, replies: map[receipt][]string{},
	}
	for i, s := range h.Sends {
		if c.sends[s.Text] = i; s.ID != "" {
			c.identify(s.ID, s.Text)
		}
	}
	for i := range h.Deliveries {
		c.delivery(&h.Deliveries[i])
	}
	for _, s := range h.Sends {
		c.outcome(s)
	}
	return c.Verdict
}

func (c *checker) fail(rule Rule, format string, args ...any) {
	c.Broken[rule] = append(c.Broken[rule], fmt.Sprintf(format, args...))
}

// readers returns whom a send is for. A request is for any one of them.
func (c *checker) readers(s Send) []string {
	switch s.Kind {
	case message.DM:
		return []string{s.To}
	case message.Channel:
		return slices.DeleteFunc(slices.Clone(c.Members[s.To]), func(name string) bool { return name == s.From })
	default:
		return c.Members[s.To]
	}
}

func (c *checker) delivery(d *Delivery) {
	if d.ReplyTo != "" {
		c.reply(d)
	}
	at, sent := c.sends[d.Text]
	switch {
	case sent && c.matches(c.Sends[at], d):
	case !sent && d.Outcome == message.Dead && c.asked(d.Reader, d.ReplyTo): // the mesh's own words
	case !sent && d.Outcome == message.Failed && c.asked(d.Reader, d.ReplyTo) && c.damage(c.Sends[c.sends[c.texts[d.ReplyTo]]]) != nil:
	default:
		c.fail(Genuine, "%s got %s %q from %s, which was not sent so", d.Reader, d.Kind, d.Text, d.From)
		return
	}
	c.identify(d.ID, d.Text)
	earlier := c.last[receipt{d.Reader, d.Text}]
	c.last[receipt{d.Reader, d.Text}] = d
	if earlier != nil {
		c.Repeats++
	} else if sent {
		c.order(at, d)
	}
	if d.Redelivered {
		return
	}
	if d.Kind == message.Anycast {
		// Two holders' reads can end in either order, but only one can be the first claim.
		if earlier == nil {
			earlier = c.unmarked[d.Text]
		}
		c.unmarked[d.Text] = d
	}
	if earlier == nil {
		return
	}
	for _, crash := range c.Crashes {
		if crash.After(earlier.Began) && crash.Before(d.Ended) {
			c.Excused++
			return
		}
	}
	c.fail(Marked, "%s got %q unmarked at %s, after %s had at %s", d.Reader, d.Text, d.Ended.Format(clock), earlier.Reader, earlier.Ended.Format(clock))
}

const clock = "15:04:05.000"

func (c *checker) matches(s Send, d *Delivery) bool {
	return s.Kind == d.Kind && s.From == d.From && s.ReplyTo == d.ReplyTo &&
		(s.Kind == message.DM || s.To == d.Channel+d.Role) && slices.Contains(c.readers(s), d.Reader)
}

// asked reports whether id is a request of the asker's.
func (c *checker) asked(asker, id string) bool {
	at, sent := c.sends[c.texts[id]]
	return sent && c.Sends[at].Kind == message.Anycast && c.Sends[at].From == asker
}

// identify holds each message to one id, and each id to one message.
func (c *checker) identify(id, text string) {
	if known, ok := c.ids[text]; ok && known != id {
		c.fail(SameID, "%q has the ids %s and %s", text, known, id)
	} else if known, ok := c.texts[id]; ok && known != text {
		c.fail(SameID, "%s names both %q and %q", id, known, text)
	} else {
		c.ids[text], c.texts[id] = id, text
	}
}

// order checks the first delivery of Sends[at].
func (c *checker) order(at int, d *Delivery) {
	s := c.Sends[at]
	// A send that failed can be stored at any later time, and a request that
	// was claimed before comes back only when that claim ends.
	if s.ID == "" || s.Kind == message.Anycast && d.Redelivered {
		return
	}
	l := lane{d.Reader, s.From, s.Series, s.To, s.Kind, d.Replay}
	if later := c.reached[l]; later > at {
		c.fail(InOrder, "%s got %q after %q, at %s", d.Reader, s.Text, c.Sends[later].Text, d.Ended.Format(clock))
	}
	c.reached[l] = max(c.reached[l], at)
	// Live posts go ahead of replay, but replay never goes ahead of a live post.
	l.replay = false
	c.reached[l] = max(c.reached[l], at)
}

func (c *checker) reply(d *Delivery) {
	request := receipt{d.Reader, d.ReplyTo}
	if slices.Contains(c.replies[request], d.ID) {
		return
	}
	if c.replies[request] = append(c.replies[request], d.ID); d.Outcome == message.Dead {
		c.Dead++
	}
}

// outcome checks what became of a send in the end.
func (c *checker) outcome(s Send) {
	readers := c.readers(s)
	without := slices.DeleteFunc(slices.Clone(readers), func(name string) bool { return c.last[receipt{name, s.Text}] != nil })
	missing, damage := s.ID != "" && len(without) > 0 && (s.Kind != message.Anycast || len(without) == len(readers)), c.damage(s)
	c.checkReceipt(s, !missing)
	if damage != nil {
		// A request can be lost after a holder has seen it. If it is the record of its end that is lost, it is answered again.
		if missing || s.Kind == message.Anycast && s.ID != "" && !c.answered(s) {
			c.lost(s, damage)
		}
		return
	}
	if missing {
		c.fail(Delivered, "%s %q, id %s, never reached %v", s.Kind, s.Text, s.ID, without)
	}
	// A request that a holder saw is owed its reply even if its send failed.
	if id := c.ids[s.Text]; s.Kind == message.Anycast && id != "" {
		if replies := c.replies[receipt{s.From, id}]; len(replies) != 1 {
			c.fail(OneReply, "request %q, id %s, got the replies %v", s.Text, id, replies)
		}
	}
}
