package meshtest

import (
	"bytes"
	"os"
	"regexp"
	"testing"
)

// raceStatus is the exit status of a process in which the race detector found something.
const raceStatus = 66

var crashReport = regexp.MustCompile(`(?m)^(WARNING: DATA RACE|panic: |fatal error: )`)

var raceReport = regexp.MustCompile(`(?s)WARNING: DATA RACE.*?={18}`)

// withoutServersRace drops the reports of one race inside nats-server 2.15.3. Its monitoring reads an account's
// name with no lock, while an update of the account, such as a revocation, writes the same name again.
func withoutServersRace(log []byte) []byte {
	return raceReport.ReplaceAllFunc(log, func(report []byte) []byte {
		if bytes.Contains(report, []byte(".accountDetail()")) && bytes.Contains(report, []byte(".updateAccountClaimsWithRefresh()")) {
			return nil
		}
		return report
	})
}

// CheckLog fails the test if a process's log reports a data race or a crash. A broker in the background
// has nobody waiting for it, and is restarted if it dies, so its log is the only sign of either.
func CheckLog(t testing.TB, process, path string) {
	t.Helper()
	log, _ := os.ReadFile(path) // one that never ran has none
	checkOutput(t, process, log)
}

func checkOutput(t testing.TB, process string, log []byte) {
	t.Helper()
	log = withoutServersRace(log)
	if at := crashReport.FindIndex(log); at != nil {
		t.Errorf("%s had a data race or crashed:\n%.6000s", process, log[at[0]:])
	} else if t.Failed() && len(log) > 0 {
		t.Logf("the log of %s ends:\n%s", process, log[max(0, len(log)-2000):])
	}
}
