package feed

import (
	"cmp"
	"slices"
)

// Span is the sequences above After, up to and including UpTo.
type Span struct {
	_msgpack    struct{} `msgpack:",as_array"` //nolint:unused // read by msgpack
	After, UpTo uint64
}

// Spans is a set of sequences, as ordered spans that do not touch.
type Spans []Span

// search returns the index of the first span that reaches seq.
func (s Spans) search(seq uint64) int {
	i, _ := slices.BinarySearchFunc(s, seq, func(sp Span, seq uint64) int { return cmp.Compare(sp.UpTo, seq) })
	return i
}

// Add puts (after, upTo] in the set.
func (s *Spans) Add(after, upTo uint64) {
	if upTo <= after {
		return
	}
	from := s.search(after)
	to := from
	for ; to < len(*s) && (*s)[to].After <= upTo; to++ {
		after, upTo = min(after, (*s)[to].After), max(upTo, (*s)[to].UpTo)
	}
	*s = slices.Replace(*s, from, to, Span{After: after, UpTo: upTo})
}

// Cut takes all above upTo out of the set.
func (s *Spans) Cut(upTo uint64) {
	i := s.search(upTo)
	if i < len(*s) && (*s)[i].After < upTo {
		(*s)[i].UpTo, i = upTo, i+1
	}
	*s = (*s)[:i]
}

// Last returns the set's highest sequence, or 0.
func (s Spans) Last() uint64 {
	if len(s) == 0 {
		return 0
	}
	return s[len(s)-1].UpTo
}

// Has reports whether seq is in the set.
func (s Spans) Has(seq uint64) bool {
	i := s.search(seq)
	return i < len(s) && s[i].After < seq
}

// Skip returns the end of the unbroken run that follows after, or after itself.
func (s Spans) Skip(after uint64) uint64 {
	if i := s.search(after + 1); i < len(s) && s[i].After <= after {
		return s[i].UpTo
	}
	return after
}

// Gaps returns what the set lacks of (after, upTo].
func (s Spans) Gaps(after, upTo uint64) Spans {
	var gaps Spans
	for _, sp := range s[s.search(after):] {
		gaps.Add(after, min(sp.After, upTo))
		after = max(after, sp.UpTo)
	}
	gaps.Add(after, upTo)
	return gaps
}

// Len counts the set's sequences.
func (s Spans) Len() (n int) {
	for _, sp := range s {
		n += int(sp.UpTo - sp.After)
	}
	return n
}
