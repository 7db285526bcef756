package wire

import (
	"encoding/json"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// capacityKey holds a Capacity in the metadata of Posts, which every member may read.
const capacityKey = "meshmail.capacity"

// Capacity is what a space's broker can store. The caps on its streams follow from it.
type Capacity struct {
	// Disk is the size of the broker's disk, or the broker's own limit if that is lower. It is 0 until measured.
	Disk int64 `json:"disk"`
	// Budget, unless 0, bounds the sum of the caps. nats-server counts each cap in
	// full against its limit, and creates no stream once they have used that up.
	Budget int64 `json:"budget,omitempty"`
	// Measured is when it was found, and Server the id of the broker process that was asked.
	Measured time.Time `json:"measured"`
	Server   string    `json:"server"`
}

// CapacityOf returns the Capacity that the configuration of Posts holds.
func CapacityOf(posts jetstream.StreamConfig) (c Capacity) {
	if json.Unmarshal([]byte(posts.Metadata[capacityKey]), &c) != nil {
		return Capacity{}
	}
	return c
}

// SetCapacity records c in the configuration of Posts.
func SetCapacity(posts *jetstream.StreamConfig, c Capacity) {
	text, _ := json.Marshal(c)
	posts.Metadata[capacityKey] = string(text)
}

// Cap returns how many bytes a stream may hold, or 0 if there is no limit.
func (c Capacity) Cap(stream string) int64 {
	kind, _ := KindOf(stream)
	if kind.mostBytes == 0 || c.Disk == 0 {
		return 0
	}
	const mib = 1 << 20
	return max(mib, min(kind.mostBytes, c.Disk/kind.diskPart)/mib*mib)
}

// SetCap limits a stream's bytes. At the limit Posts, Claims and a log drop their oldest, and the rest refuse.
func SetCap(s *jetstream.StreamConfig, bytes int64) {
	if s.MaxBytes = bytes; s.Name == Directory {
		s.Discard = jetstream.DiscardNew
	}
}
