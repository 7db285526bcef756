package meshtest

import (
	"os"
	"regexp"
	"testing"
)

// raceStatus is the exit status of a process in which the race detector found something.
const raceStatus = 66

var crashReport = regexp.MustCompile(`(?m)^(WARNING: DATA RACE|panic: |fatal error: )`)

// CheckLog fails the test if a process's log reports a data race or a crash. A broker in the background
// has nobody waiting for it, and is restarted if it dies, so its log is the only sign of either.
func CheckLog(t testing.TB, process, path string) {
	t.Helper()
	log, _ := os.ReadFile(path) // one that never ran has none
	checkOutput(t, process, log)
}

func checkOutput(t testing.TB, process string, log []byte) {
	t.Helper()
	if at := crashReport.FindIndex(log); at != nil {
		t.Errorf("%s had a data race or crashed:\n%.6000s", process, log[at[0]:])
	} else if t.Failed() && len(log) > 0 {
		t.Logf("the log of %s ends:\n%s", process, log[max(0, len(log)-2000):])
	}
}
