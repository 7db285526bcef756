package feed

import (
	"slices"
	"time"
)

// Anchor names a message by its sequence and the time that it was stored. A stream
// that goes backwards gives a sequence out again, but not with the same time.
type Anchor struct {
	_msgpack struct{} `msgpack:",as_array"` //nolint:unused // read by msgpack
	Seq      uint64
	// Time is in Unix nanoseconds.
	Time int64
}

// AnchorAt returns the anchor of a message.
func AnchorAt(seq uint64, stored time.Time) Anchor { return Anchor{Seq: seq, Time: stored.UnixNano()} }

// Chain is anchors from one stream, oldest first, and further apart the older they are. If the stream
// still has one of them, it is unchanged up to there. So when it loses its last n messages, going back
// to the newest anchor that it has repeats only a small multiple of n.
type Chain []Anchor

// Top returns the newest anchor, or the zero one.
func (c Chain) Top() Anchor {
	if len(c) == 0 {
		return Anchor{}
	}
	return c[len(c)-1]
}

// With returns the chain with a on top, unless it has a later message. It reuses c's memory.
func (c Chain) With(a Anchor) Chain {
	const spread = 4
	if a.Seq <= c.Top().Seq {
		return c
	}
	c = append(c, a)
	for i := len(c) - 2; i > 0; i-- {
		if a.Seq-c[i-1].Seq <= spread*(a.Seq-c[i+1].Seq) {
			c = slices.Delete(c, i, i+1)
		}
	}
	return c
}

// SetAnchors replaces a stream's chains.
func (p *Position) SetAnchors(stream string, chains ...Chain) {
	if p.Anchors == nil {
		p.Anchors = map[string][]Chain{}
	}
	if p.Anchors[stream] = chains; len(chains) == 0 {
		delete(p.Anchors, stream)
	}
}

// AddChain adds a copy of chain, unless a chain of the stream already vouches for it.
func (p *Position) AddChain(stream string, chain Chain) {
	if !slices.ContainsFunc(p.Anchors[stream], func(have Chain) bool { return slices.Contains(have, chain.Top()) }) {
		p.SetAnchors(stream, append(p.Anchors[stream], slices.Clone(chain))...)
	}
}

// MayRepeat records that a stream's messages up to last may have been shown before.
func (p *Position) MayRepeat(stream string, last Anchor) {
	if p.Repeats == nil {
		p.Repeats = map[string]Anchor{}
	}
	have := p.Repeats[stream]
	p.Repeats[stream] = Anchor{Seq: max(have.Seq, last.Seq), Time: max(have.Time, last.Time)}
}

func (p *Position) mergeAnchors(other Position) {
	for stream, chains := range other.Anchors {
		for _, chain := range chains {
			p.AddChain(stream, chain)
		}
	}
	for stream, last := range other.Repeats {
		p.MayRepeat(stream, last)
	}
}
