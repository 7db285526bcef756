package sidecar

import "golang.org/x/sys/unix"

// birthOf returns a file's inode and when that was made, in Unix nanoseconds, or 0 if that is unknown.
func birthOf(path string) (inode uint64, born int64) {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_INO|unix.STATX_BTIME, &stat) != nil || stat.Mask&unix.STATX_BTIME == 0 {
		return 0, 0
	}
	return stat.Ino, stat.Btime.Sec*1e9 + int64(stat.Btime.Nsec)
}
