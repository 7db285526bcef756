package broker

import (
	"runtime/debug"
	"runtime/metrics"
)

// allocations is how many bytes had been allocated at the last check, and when memory was last released.
type allocations struct{ atCheck, atRelease uint64 }

// releaseIfIdle returns unused memory to the system once the load has ended. Doing so under load would delay mail.
func (a *allocations) releaseIfIdle() {
	const quiet, worthwhile = 2 << 20, 64 << 20
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	now := sample[0].Value.Uint64()
	if now-a.atCheck < quiet && now-a.atRelease > worthwhile {
		debug.FreeOSMemory()
		a.atRelease = now
	}
	a.atCheck = now
}
