package hosts

import (
	"encoding/binary"
	"strings"

	"golang.org/x/sys/unix"
)

// processInfo returns a process's name and parent, or nothing if it has ended.
func processInfo(pid int) (name string, parent int) {
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return "", 0
	}
	return unix.ByteSliceToString(info.Proc.P_comm[:]), int(info.Eproc.Ppid)
}

// processArgs returns a process's command line, or nothing if it has ended.
func processArgs(pid int) []string {
	// The answer is the number of arguments, the program's path, padding, the arguments and the environment.
	data, err := unix.SysctlRaw("kern.procargs2", pid)
	if err != nil || len(data) < 4 {
		return nil
	}
	_, rest, _ := strings.Cut(string(data[4:]), "\x00")
	words := strings.Split(strings.TrimLeft(rest, "\x00"), "\x00")
	return words[:min(len(words), int(binary.NativeEndian.Uint32(data)))]
}

// inputIsRedirected reports whether a process's standard input is known to be no terminal.
// That is known only of a process that has no terminal at all.
func inputIsRedirected(pid int) bool {
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	return err == nil && info.Eproc.Tdev == -1
}

// codexTerminals finds none, since no sysctl gives another process's folder.
func codexTerminals(string) []int { return nil }

// showing reports whether a terminal process is still there.
func showing(pid int) bool { return running(pid) }
