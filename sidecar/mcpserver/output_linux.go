package mcpserver

import "golang.org/x/sys/unix"

func unreadInPipe(fd int) (int, error) { return unix.IoctlGetInt(fd, unix.TIOCINQ) }

// unreadInSocket counts the memory that unread writes take, which is more than their bytes.
func unreadInSocket(int) func(fd int) (int, error) {
	return func(fd int) (int, error) { return unix.IoctlGetInt(fd, unix.SIOCOUTQ) }
}
