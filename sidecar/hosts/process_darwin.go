package hosts

import "golang.org/x/sys/unix"

// processInfo returns a process's name and parent, or nothing if it has ended.
func processInfo(pid int) (name string, parent int) {
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return "", 0
	}
	return unix.ByteSliceToString(info.Proc.P_comm[:]), int(info.Eproc.Ppid)
}
