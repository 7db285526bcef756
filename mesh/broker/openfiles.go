package broker

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// outOfFilesLink exists while the broker is near its limit on open files, and points at the
// limit. It is a symbolic link because making one takes no open file.
const outOfFilesLink = "out-of-files"

// fileLimit is the hard limit, to which Go has raised the soft one.
func fileLimit() uint64 {
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // it fails only on a bad argument
	return limit.Cur
}

// openFiles lists this process's descriptors. os.ReadDir would look at each, and on macOS stop at one that it cannot.
func openFiles() ([]string, error) {
	dir, err := os.Open("/dev/fd")
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	return dir.Readdirnames(0)
}

func tooManyFiles(err error) bool {
	return err != nil && strings.Contains(err.Error(), syscall.EMFILE.Error())
}

func limitError(limit string) error {
	return fmt.Errorf("the broker is at its limit of %s open files, and each agent takes about three: "+
		"raise the hard limit (ulimit -Hn), then run `meshmail down` and `meshmail up`", limit)
}

// explainLimit names the limit on open files in an error that it caused.
func explainLimit(err error) error {
	if !tooManyFiles(err) {
		return err
	}
	return fmt.Errorf("%w: %w", err, limitError(strconv.FormatUint(fileLimit(), 10)))
}

// checkOpenFiles turns new clients away while the last quarter of the limit is in use. At the limit
// itself nats-server leaves connections and writes unanswered, which tells a client nothing.
func (l Local) checkOpenFiles() {
	const ample = 8192
	limit := fileLimit()
	if limit >= ample {
		return
	}
	if open, err := openFiles(); tooManyFiles(err) || uint64(len(open)) > limit-min(limit/4, 128) {
		_ = os.Symlink(strconv.FormatUint(limit, 10), l.path(outOfFilesLink)) // it may be there already
	} else {
		l.remove(outOfFilesLink)
	}
}

// OutOfFiles fails if the running broker has too few open files left for another client.
func (l Local) OutOfFiles() error {
	if limit, err := os.Readlink(l.path(outOfFilesLink)); err == nil {
		return limitError(limit)
	}
	return nil
}
