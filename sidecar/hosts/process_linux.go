package hosts

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// processInfo returns a process's name and parent, or nothing if it has ended.
func processInfo(pid int) (name string, parent int) {
	data, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	stat := string(data)
	start, end := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	if start < 0 || end < start {
		return "", 0
	}
	var state string
	_, _ = fmt.Sscan(stat[end+1:], &state, &parent)
	return stat[start+1 : end], parent
}

// processArgs returns a process's command line, or nothing if it has ended.
func processArgs(pid int) []string {
	data, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline")
	if len(data) == 0 {
		return nil
	}
	return strings.Split(strings.TrimSuffix(string(data), "\x00"), "\x00")
}

// inputIsRedirected reports whether a process's standard input is known to be no terminal.
func inputIsRedirected(pid int) bool {
	input, err := os.Readlink("/proc/" + strconv.Itoa(pid) + "/fd/0")
	return err == nil && !strings.HasPrefix(input, "/dev/pts/") && !strings.HasPrefix(input, "/dev/tty") && input != "/dev/console"
}
