package mcpserver

import (
	"errors"

	"golang.org/x/sys/unix"
)

// unreadInPipe uses the size: FIONREAD is always 0 at the writing end.
func unreadInPipe(fd int) (int, error) {
	var stat unix.Stat_t
	err := unix.Fstat(fd, &stat)
	return int(stat.Size), err
}

// unreadInSocket must be given a socket that nothing was written to. A write
// goes straight to the peer's buffer, so SO_NWRITE stays 0, but the room to
// write shrinks until the peer has read it.
func unreadInSocket(fd int) func(fd int) (int, error) {
	empty, err := roomToWrite(fd)
	if err != nil {
		return nil
	}
	return func(fd int) (int, error) {
		room, err := roomToWrite(fd)
		return max(empty-room, 0), err
	}
}

func roomToWrite(fd int) (int, error) {
	queue, err := unix.Kqueue()
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(queue) }()
	events := make([]unix.Kevent_t, 1)
	unix.SetKevent(&events[0], fd, unix.EVFILT_WRITE, unix.EV_ADD)
	n, err := unix.Kevent(queue, events, events, new(unix.Timespec))
	if err == nil && (n == 0 || events[0].Flags&(unix.EV_ERROR|unix.EV_EOF) != 0) {
		err = errors.New("the socket is full or closed")
	}
	return int(events[0].Data), err
}
