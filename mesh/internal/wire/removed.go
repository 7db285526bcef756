package wire

import (
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

// removedKey holds, in the metadata of Posts, two sequences between which its start has moved
// because a channel was removed. Readers would take that move for posts that aged out unread.
const removedKey = "meshmail.removed"

// SetRemoved records that no post from first up to before next has aged out.
func SetRemoved(posts *jetstream.StreamConfig, first, next uint64) {
	posts.Metadata[removedKey] = fmt.Sprint(first, next)
}

// FirstKept returns the first sequence of a stream that has not aged out.
func FirstKept(s *jetstream.StreamInfo) uint64 {
	var first, next uint64
	if _, err := fmt.Sscan(s.Config.Metadata[removedKey], &first, &next); err == nil && s.State.FirstSeq <= next {
		return max(1, min(first, s.State.FirstSeq))
	}
	return max(1, s.State.FirstSeq)
}
