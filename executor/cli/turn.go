package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/gofrs/flock"
)

// RunInTurn is Run, but a request that may write first waits until no other does in its folder.
func (e Executor) RunInTurn(ctx context.Context, req Request) (Result, error) {
	if req.Tools.Writes() {
		lock := flock.New(cmp.Or(req.Dir, "."), flock.SetFlag(os.O_RDONLY))
		defer func() { _ = lock.Close() }()
		if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); ctx.Err() != nil {
			return Result{}, ErrCancelled
		} else if err != nil {
			return Result{}, fmt.Errorf("%w: %w", ErrUnavailable, err)
		}
	}
	return e.Run(ctx, req)
}
