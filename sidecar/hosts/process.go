package hosts

import "os"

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
