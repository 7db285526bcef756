package broker

import (
	"fmt"
	"strings"
	"syscall"
)

func fileLimit() uint64 {
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // it fails only on a bad argument
	return limit.Cur
}

// explainLimit names the limit on open files in an error that it caused.
func explainLimit(err error) error {
	if !strings.Contains(err.Error(), syscall.EMFILE.Error()) {
		return err
	}
	return fmt.Errorf("%w: the broker's limit is %d open files (ulimit -Hn)", err, fileLimit())
}
