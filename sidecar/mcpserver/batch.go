package mcpserver

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/meshmail/meshmail/sidecar/protocol"
)

// batch gathers the answers to a list of requests, which go out as one line. MCP 2025-03-26 has these.
type batch struct {
	// waiting counts the requests that have no answer yet.
	waiting   int
	responses [][]byte
	calls     []*call
}

// openBatch returns the valid messages of a list. It answers at once a list that needs no other answer than an error.
func (c *connection) openBatch(line []byte) (messages []jsonrpc.Message, b *batch) {
	var members []json.RawMessage
	if json.Unmarshal(line, &members) != nil || len(members) == 0 {
		c.Refuse(nil, whyInvalid(line))
		return nil, nil
	}
	b = new(batch)
	for _, member := range members {
		msg, err := decode(member)
		if err != nil {
			b.responses = append(b.responses, protocol.Refusal("", whyInvalid(member)))
			continue
		}
		if req, ok := msg.(*jsonrpc.Request); ok && req.IsCall() {
			b.waiting++
		}
		messages = append(messages, msg)
	}
	if b.waiting == 0 && len(b.responses) > 0 {
		c.send(b.line())
	}
	return messages, b
}

func (b *batch) line() []byte { return fmt.Appendf(nil, "[%s]", bytes.Join(b.responses, []byte(","))) }

// gather adds a response to a batch, and writes the batch if that was its last. answered is nil for a request that was refused.
func (c *connection) gather(ctx context.Context, b *batch, response []byte, answered *call) {
	c.mu.Lock()
	if b.responses = append(b.responses, response); answered != nil {
		b.calls = append(b.calls, answered)
	}
	b.waiting--
	complete := b.waiting == 0
	c.mu.Unlock()
	if complete {
		c.finish(ctx, b.line(), b.calls...)
	}
}
