package mcpserver

import (
	"errors"
	"io/fs"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// output is the stream to the host. A write only reaches the system's buffer,
// so it also tells how much the host has taken from there.
type output struct {
	file    *os.File
	written atomic.Int64
	// unread returns no less than the bytes in the buffer, and 0 if there are none.
	// It is nil for a file or a terminal, where a write is all that can be known.
	unread func(fd int) (int, error)
}

func newOutput(file *os.File) *output {
	o := &output{file: file}
	if info, err := file.Stat(); err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
		o.unread = unreadInPipe
	} else if err == nil && info.Mode()&fs.ModeSocket != 0 {
		o.control(func(fd int) { o.unread = unreadInSocket(fd) })
	}
	return o
}

func (o *output) Write(p []byte) (int, error) {
	n, err := o.file.Write(p)
	o.written.Add(int64(n))
	return n, err
}

// taken returns a number of bytes that the host is sure to have read.
func (o *output) taken() (n int64) {
	written := o.written.Load() // first, so that a write in between makes the result smaller
	if o.unread == nil {
		return written
	}
	o.control(func(fd int) {
		// Closing the other end can empty the buffer too, without anything having been read.
		if unread, err := o.unread(fd); err == nil && !hungUp(fd) {
			n = written - int64(unread)
		}
	})
	return n
}

// control does nothing if the file is closed.
func (o *output) control(do func(fd int)) {
	if raw, err := o.file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { do(int(fd)) })
	}
}

func hungUp(fd int) bool {
	fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}
	for {
		if _, err := unix.Poll(fds, 0); !errors.Is(err, unix.EINTR) {
			return fds[0].Revents&(unix.POLLHUP|unix.POLLERR) != 0
		}
	}
}
