package hosts

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// getTermios is the request that reads a terminal's modes.
const getTermios = unix.TCGETS

func procFile(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// procStat returns a process's name, and the fields that follow it in proc_pid_stat(5).
func procStat(pid int) (name string, fields []string) {
	data, _ := os.ReadFile(procFile(pid, "stat"))
	stat := string(data)
	start, end := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	if fields = strings.Fields(stat[end+1:]); start < 0 || end < start || len(fields) < 20 {
		return "", make([]string, 20)
	}
	return stat[start+1 : end], fields
}

func procList(pid int, name string) []string {
	data, _ := os.ReadFile(procFile(pid, name))
	if len(data) == 0 {
		return nil
	}
	return strings.Split(strings.TrimSuffix(string(data), "\x00"), "\x00")
}

// processInfo returns a process's name and parent, or nothing if it has ended.
func processInfo(pid int) (name string, parent int) {
	name, fields := procStat(pid)
	parent, _ = strconv.Atoi(fields[1])
	return name, parent
}

// processStart returns when a process began, in a unit of the system's, or 0 if it has ended.
func processStart(pid int) uint64 {
	_, fields := procStat(pid)
	start, _ := strconv.ParseUint(fields[19], 10, 64)
	return start
}

// processArgs returns a process's command line, or nothing if it has ended.
func processArgs(pid int) []string { return procList(pid, "cmdline") }

// processEnv returns the environment that a process started with.
func processEnv(pid int) []string { return procList(pid, "environ") }

// processProgram returns a path that runs a process's program, even once an upgrade has removed that.
func processProgram(pid int) string { return procFile(pid, "exe") }

// processDir returns a process's working folder.
func processDir(pid int) string {
	dir, _ := os.Readlink(procFile(pid, "cwd"))
	return dir
}

// processTerminal returns a path that opens a process's terminal.
func processTerminal(pid int) string { return procFile(pid, "fd/0") }

// inputIsRedirected reports whether a process's standard input is known to be no terminal.
func inputIsRedirected(pid int) bool {
	input, err := os.Readlink(procFile(pid, "fd/0"))
	return err == nil && !strings.HasPrefix(input, "/dev/pts/") && !strings.HasPrefix(input, "/dev/tty") && input != "/dev/console"
}

// processesNamed returns the processes whose names start with prefix.
func processesNamed(prefix string) []int {
	return slices.DeleteFunc(pidsIn("/proc"), func(pid int) bool {
		name, _ := processInfo(pid)
		return !strings.HasPrefix(name, prefix)
	})
}

// listenerAmong returns the one of pids that listens on a TCP port, or 0.
func listenerAmong(_ context.Context, pids []int, port int) int {
	const listening = "0A"
	table, _ := os.ReadFile("/proc/net/tcp")
	for row := range strings.Lines(string(table)) {
		fields := strings.Fields(row)
		if len(fields) < 10 || fields[3] != listening || !strings.HasSuffix(fields[1], fmt.Sprintf(":%04X", port)) {
			continue
		}
		for _, pid := range pids {
			files, _ := filepath.Glob(procFile(pid, "fd/*"))
			for _, file := range files {
				if target, _ := os.Readlink(file); target == "socket:["+fields[9]+"]" {
					return pid
				}
			}
		}
	}
	return 0
}
