package framing

import (
	"fmt"
	"slices"
	"strings"

	"github.com/meshmail/meshmail/mesh/message"
)

// leastPart keeps a large message from trickling through the scraps of full answers.
const leastPart = 512

// heldRoom is set aside in every answer, so that whether a message fits never
// depends on what else is waiting.
var heldRoom = measure("+9999999999 unread")

// growth is how much longer an item's label may be when it is redelivered.
// Leaving room for it lets the item come back whole, under the same id.
func growth(it message.Item) size {
	if it.Redelivered {
		return size{}
	}
	const n = len(", replay, redelivered, 2006-01-02 15:04Z")
	return size{n, n, 0}
}

// Inbox renders as many candidates as fit. Every line is measured as it will
// stand, and the text is those lines alone.
func Inbox(r message.Selection) message.Answer {
	p := page{Selection: r, shown: []message.Item{}, left: room(r.Budget).less(heldRoom)}
	for _, line := range []string{r.Lead, r.AckCommand} {
		if line != "" {
			p.left = p.left.less(measure(line))
		}
	}
	p.empty = p.left
	held := r.Unlisted
	for _, rank := range r.Ranks {
		p.fill(rank)
		held += len(rank)
	}
	for _, it := range p.shown {
		if it.Part == nil || it.Part.End == it.Part.Total {
			held--
		}
	}
	return p.finish(held)
}

// page is an answer being filled.
type page struct {
	message.Selection
	left, empty size // the room now, and before any message
	blocks      []string
	shown       []message.Item
}

func (p *page) full() bool { return p.Limit > 0 && len(p.shown) >= p.Limit }

func (p *page) cost(it message.Item) (string, size) {
	block := Frame(it, p.Now, p.Budget)
	s := measure(block)
	if p.AckCommand != "" {
		s.bytes, s.escaped = s.bytes+1+len(it.ID), s.escaped+1+len(it.ID)
	}
	return block, s
}

// fill takes a rank's whole messages first, so that none waits for another
// sender's large one, and then gives the rest of the room to the large ones.
func (p *page) fill(rank []message.Item) {
	var large []message.Item
	passed := map[string]bool{}
	for _, it := range rank {
		if p.full() {
			return
		}
		channel := "#" + it.Channel
		if !passed[it.From] && !passed[channel] {
			// No frame is shorter than its text, except for multi-byte line breaks.
			tooLarge := len(it.Text) > 2*p.empty.bytes
			if !tooLarge {
				block, cost := p.cost(it)
				if tooLarge = !p.empty.less(growth(it)).holds(cost); !tooLarge && p.left.holds(cost) {
					p.add(it, block, cost)
					if it.Part == nil || it.Part.End == it.Part.Total {
						continue
					}
				}
			}
			if tooLarge {
				large = append(large, it)
			}
		}
		passed[it.From], passed[channel] = true, it.Channel != ""
	}
	for _, it := range large {
		if p.full() {
			return
		}
		// Each try frames the whole part, so its last few bytes are not worth finding.
		most := min(p.left.bytes, len(it.Text)-1)
		n := longest(it.Text, most, max(1, most/64), func(n int) bool {
			_, cost := p.cost(it.Slice(0, n))
			return p.left.less(growth(it)).holds(cost)
		})
		if n >= leastPart || n > 0 && len(p.shown) == 0 {
			part := it.Slice(0, n)
			block, cost := p.cost(part)
			p.add(part, block, cost)
		}
	}
}

func (p *page) add(it message.Item, block string, cost size) {
	p.shown, p.blocks, p.left = append(p.shown, it), append(p.blocks, block), p.left.less(cost)
}

// try adds a line if it fits.
func (p *page) try(line string) bool {
	cost := measure(line)
	if !p.left.holds(cost) {
		return false
	}
	p.blocks, p.left = append(p.blocks, line), p.left.less(cost)
	return true
}

func (p *page) finish(held int) message.Answer {
	if p.Lead != "" {
		p.blocks = slices.Insert(p.blocks, 0, p.Lead)
	}
	switch {
	case held > 0:
		if !p.try(Plural(held, "more message") + " unread, whole or in part. Read again for the rest.") {
			p.blocks = append(p.blocks, fmt.Sprintf("+%d unread", held))
		}
	case len(p.shown) == 0 && p.Empty != "":
		p.try(p.Empty)
	}
	notes := 0
	more := func() string { return "Note: " + Plural(len(p.Notes)-notes, "more note") + " will follow." }
	for ; notes < len(p.Notes); notes++ {
		line := "Note: " + Line(p.Notes[notes])
		if notes < len(p.Notes)-1 && !p.left.less(measure(more())).holds(measure(line)) || !p.try(line) {
			p.try(more())
			break
		}
	}
	if p.AckCommand != "" && len(p.shown) > 0 {
		p.blocks = append(p.blocks, p.AckCommand+" "+strings.Join(message.IDs(p.shown), " "))
	}
	for i := range p.shown {
		p.shown[i].Meta = meta(p.shown[i])
	}
	return message.Answer{Text: strings.Join(p.blocks, "\n"), Shown: p.shown, Held: held, Notes: p.Notes[:notes]}
}
