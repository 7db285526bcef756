package sidecar

import "golang.org/x/sys/unix"

// birthOf returns a file's inode and when that was made, in Unix nanoseconds, or 0 if that is unknown.
func birthOf(path string) (inode uint64, born int64) {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return 0, 0
	}
	return stat.Ino, max(0, stat.Btim.Nano())
}
