package hosts

import (
	"context"
	"encoding/binary"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// getTermios is the request that reads a terminal's modes.
const getTermios = unix.TIOCGETA

// kinfo is zero for a process that has ended.
func kinfo(pid int) unix.KinfoProc {
	if info, err := unix.SysctlKinfoProc("kern.proc.pid", pid); err == nil {
		return *info
	}
	return unix.KinfoProc{}
}

// procArgs reads an answer that has the number of arguments, the program's path, padding, the arguments and the environment.
func procArgs(pid int) (program string, args, env []string) {
	data, err := unix.SysctlRaw("kern.procargs2", pid)
	if err != nil || len(data) < 4 {
		return "", nil, nil
	}
	program, rest, _ := strings.Cut(string(data[4:]), "\x00")
	words := strings.Split(strings.TrimLeft(rest, "\x00"), "\x00")
	n := min(len(words), int(binary.NativeEndian.Uint32(data)))
	return program, words[:n], words[n:]
}

// lsof returns the name of a process's first open file that matches. No sysctl lists open files.
func lsof(ctx context.Context, pid int, match ...string) string {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	out, _ := exec.CommandContext(ctx, "/usr/sbin/lsof", append([]string{"-nPw", "-F0n", "-a", "-p", strconv.Itoa(pid)}, match...)...).Output()
	_, name, _ := strings.Cut(string(out), "\x00n")
	name, _, _ = strings.Cut(name, "\x00")
	return name
}

// processInfo returns a process's name and parent, or nothing if it has ended.
func processInfo(pid int) (name string, parent int) {
	info := kinfo(pid)
	return unix.ByteSliceToString(info.Proc.P_comm[:]), int(info.Eproc.Ppid)
}

// processStart returns when a process began, in a unit of the system's, or 0 if it has ended.
func processStart(pid int) uint64 {
	info := kinfo(pid)
	return uint64(info.Proc.P_starttime.Nano())
}

// processArgs returns a process's command line, or nothing if it has ended.
func processArgs(pid int) []string {
	_, args, _ := procArgs(pid)
	return args
}

// processEnv returns the environment that a process started with.
func processEnv(pid int) []string {
	_, _, env := procArgs(pid)
	return env
}

// processProgram returns the path that a process was started by.
func processProgram(pid int) string {
	program, _, _ := procArgs(pid)
	return program
}

// processDir returns a process's working folder.
func processDir(pid int) string { return lsof(context.Background(), pid, "-d", "cwd") }

// processTerminal returns a path that opens a process's terminal.
func processTerminal(pid int) string {
	return fmt.Sprintf("/dev/ttys%03d", unix.Minor(uint64(kinfo(pid).Eproc.Tdev)))
}

// inputIsRedirected reports whether a process's standard input is known to be no terminal.
// That is known only of a process that has no terminal at all.
func inputIsRedirected(pid int) bool { return kinfo(pid).Eproc.Tdev == -1 }

// processesNamed returns the processes whose names start with prefix.
func processesNamed(prefix string) (pids []int) {
	all, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	for i := range all {
		if p := &all[i].Proc; strings.HasPrefix(unix.ByteSliceToString(p.P_comm[:]), prefix) {
			pids = append(pids, int(p.P_pid))
		}
	}
	return pids
}

// listenerAmong returns the one of pids that listens on a TCP port, or 0.
func listenerAmong(ctx context.Context, pids []int, port int) int {
	listens := func(pid int) bool { return lsof(ctx, pid, "-iTCP:"+strconv.Itoa(port), "-sTCP:LISTEN") != "" }
	if i := slices.IndexFunc(pids, listens); i >= 0 {
		return pids[i]
	}
	return 0
}
