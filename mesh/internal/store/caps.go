package store

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// ByteLimit is the cap, if known, at which a stream refused a message.
type ByteLimit int64

func (n ByteLimit) Error() string {
	if n == 0 {
		return "its limit in bytes"
	}
	return fmt.Sprintf("its limit of %d MiB", n>>20)
}

// ExplainCap turns a stream's refusal at its cap into an error that says what the cap is. Other errors pass.
func (c *Conn) ExplainCap(ctx context.Context, stream string, err error) error {
	if !errors.Is(err, message.Full) || !strings.Contains(err.Error(), "maximum bytes") {
		return err
	}
	posts, _ := c.Info(ctx, wire.Posts) // without it the limit has no figure
	return message.Full.Errorf("%w", ByteLimit(wire.CapacityOf(posts.Config).Cap(stream)))
}
