package protocol

import (
	"bytes"

	"github.com/meshmail/meshmail/mesh/message"
)

// Limits on one line: its bytes, its nesting, and the values in its arrays and objects.
const (
	MaxLine   = 32 << 20
	MaxDepth  = 64
	MaxValues = 500_000
)

// Limits on one connection.
const (
	// MaxCalls is how many calls may be unanswered at once, and so the most that a batch holds.
	MaxCalls = 256
	// MaxWaits is how many more JSON-RPC calls may be waiting for mail.
	MaxWaits = 1024
)

// Refusals that both ends, or both checks, give.
var (
	ErrLongLine  = message.TooLarge.Errorf("the line is over the limit of %d MiB", MaxLine>>20)
	ErrLongBatch = message.TooLarge.Errorf("the batch is over the limit of %d calls, where a large call counts as several", MaxCalls)
)

// CheckJSON refuses JSON that would take far more memory to parse than its own
// size: nested past MaxDepth, with more than maxValues values, or a batch past MaxCalls.
func CheckJSON(data []byte, maxValues int) error {
	opened := bytes.Count(data, []byte("[")) + bytes.Count(data, []byte("{"))
	batch := bytes.HasPrefix(data, []byte("["))
	if !batch && opened <= MaxDepth && opened+bytes.Count(data, []byte(",")) <= maxValues {
		return nil
	}
	depth, values, calls, quoted := 0, 0, 1, false
	for i := 0; i < len(data); i++ {
		switch b := data[i]; {
		case b == '"':
			quoted = !quoted
		case quoted && b == '\\':
			i++
		case quoted:
		case b == '[' || b == '{':
			depth, values = depth+1, values+1
		case b == ']' || b == '}':
			depth--
		case b == ',':
			if values++; batch && depth == 1 {
				calls++
			}
		}
		switch {
		case depth > MaxDepth:
			return message.TooLarge.Errorf("the JSON nests deeper than the limit of %d", MaxDepth)
		case values > maxValues:
			return message.TooLarge.Errorf("the JSON holds more than the limit of %d values", maxValues)
		case calls > MaxCalls:
			return ErrLongBatch
		}
	}
	return nil
}
