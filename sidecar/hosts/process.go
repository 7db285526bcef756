package hosts

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
)

// process names one process for good: a later one with the same id has another start time.
type process struct {
	PID   int    `json:"pid"`
	Start uint64 `json:"start"`
}

func processOf(pid int) process { return process{pid, processStart(pid)} }

func (p process) known() bool { return p.PID != 0 }

func (p process) running() bool { return p.Start != 0 && processStart(p.PID) == p.Start }

// SameFile reports whether two paths lead to one file or folder.
func SameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// hostProcess returns the nearest ancestor that is not a shell. Going further
// would give a host that runs inside another the outer one's mail.
var hostProcess = sync.OnceValue(func() int {
	pid := os.Getppid()
	for {
		name, parent := processInfo(pid)
		if parent <= 1 || !isShell(pid, name) {
			return pid
		}
		pid = parent
	}
})

// isShell looks at the command line too, since a shell that runs a script takes the script's name.
func isShell(pid int, name string) bool {
	shells := []string{"sh", "bash", "dash", "zsh", "fish", "ksh", "ash"}
	if slices.Contains(shells, name) {
		return true
	}
	args := processArgs(pid)
	return len(args) > 0 && slices.Contains(shells, filepath.Base(args[0]))
}

func running(pid int) bool { return pid > 0 && syscall.Kill(pid, 0) == nil }

// pidsIn returns the process ids that name entries of a folder.
func pidsIn(dir string) (pids []int) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}
