package hosts

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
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

// codexTerminals returns the processes of Codex's terminal interface that could show this host's threads in dir.
func codexTerminals(dir string) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if name, _ := processInfo(pid); !strings.HasPrefix(name, "codex") || inputIsRedirected(pid) {
			continue
		}
		if pid == hostProcess() {
			return []int{pid}
		}
		args, ok := hostArgs("codex", processArgs(pid))
		cwd, _ := os.Readlink("/proc/" + entry.Name() + "/cwd")
		if i := slices.IndexFunc(args, func(arg string) bool { return arg == "-C" || arg == "--cd" }); i >= 0 && i+1 < len(args) {
			if filepath.IsAbs(args[i+1]) {
				cwd = ""
			}
			cwd = filepath.Join(cwd, args[i+1])
		}
		if ok && sameFolder(cwd, dir) && !slices.Contains(args, "--no-daemon") && !codexCommandLine.isOneShot(args) {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids
}

func sameFolder(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// showing reports whether a terminal process still has its interface on screen. One that
// was quit can take seconds to end, but it puts the terminal back in line mode at once.
func showing(pid int) bool {
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/fd/0", unix.O_RDONLY|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return errors.Is(err, unix.EACCES) // as after su, when the terminal is another user's
	}
	defer func() { _ = unix.Close(fd) }()
	modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	return err == nil && modes.Lflag&unix.ICANON == 0
}
