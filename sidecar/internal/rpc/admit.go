package rpc

import (
	"bytes"
	"time"

	"github.com/tidwall/gjson"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

const (
	// slotBytes is how much of a call's parameters and answer one slot covers.
	slotBytes = 64 << 10
	// stall is how long a client may leave the connection blocked before it is taken not to be reading.
	stall = time.Second
)

var errManyWaits = message.TooLarge.Errorf("the limit of %d waiting calls on one connection is reached", protocol.MaxWaits)

// slots returns what a call counts as. The inbox itself bounds the answers that lease.
func (call *call) slots() int64 {
	size := int64(len(call.Params))
	if bytes.Contains(call.Params, []byte(`"budget"`)) && !protocol.Leases(call.Method, call.Params) {
		size += min(max(gjson.GetBytes(call.Params, "budget").Int(), 0), message.MaxBudget)
	}
	return 1 + size/slotBytes
}

// admit takes slots for the calls of one line, to be freed once they are
// answered. A call that ends by itself waits for a slot, which slows the client
// down. One that waits for mail is refused instead: holding up the input for it
// would hide a later cancellation, or the client's death.
func (c *connection) admit(calls []*call) (free func(), err error) {
	var slots int64
	waits := false
	for _, call := range calls {
		slots, waits = slots+call.slots(), waits || call.waits
	}
	if slots > protocol.MaxCalls && len(calls) > 1 {
		return nil, protocol.ErrLongBatch
	}
	slots = min(slots, protocol.MaxCalls)
	pool := c.callSlots
	if waits {
		pool = c.waitSlots
	}
	switch {
	case pool.TryAcquire(slots):
	case waits:
		err = errManyWaits
	default:
		err = pool.Acquire(c.ctx, slots)
	}
	return func() { pool.Release(slots) }, err
}

// refuse answers calls that were not admitted. That holds up the input and so
// hides its end, so a client that does not read the refusal loses its connection.
func (c *connection) refuse(calls []*call, why error) {
	for _, call := range calls {
		call.Error = protocol.ToWire(why)
	}
	defer time.AfterFunc(stall, c.end).Stop()
	c.answer(calls)
}
