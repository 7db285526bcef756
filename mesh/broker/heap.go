package broker

import (
	"runtime/debug"
	"runtime/metrics"
)

// heap is how many bytes had been allocated at the last look, and at the last tidying.
type heap struct{ seen, tidied uint64 }

// tidy gives memory back once a busy spell is over. Collecting sooner in the spell would delay its mail.
func (h *heap) tidy() {
	const quiet, worthwhile = 2 << 20, 64 << 20
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	now := sample[0].Value.Uint64()
	if now-h.seen < quiet && now-h.tidied > worthwhile {
		debug.FreeOSMemory()
		h.tidied = now
	}
	h.seen = now
}
