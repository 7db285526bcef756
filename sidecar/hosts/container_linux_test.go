package hosts_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// contained runs a command with process ids of its own, as a container or a sandbox does.
func contained(t *testing.T, cmd *exec.Cmd) string {
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
	out, err := cmd.CombinedOutput()
	if os.IsPermission(err) {
		t.Skip("a namespace takes root")
	}
	mt.Must(t, err)
	return string(out)
}

func TestWindowOutlivesAContainerThatSharesItsHome(t *testing.T) {
	m, _, _ := claudeWindow(t)
	report(m, "claude", "SessionStart", "c", "")
	other := m.Command("mcp")
	other.Stdin = strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"ping"}` + "\n")
	contained(t, other) // which removes the records of windows that it takes for closed
	shell := withEnv(m, "CLAUDE_CODE_SESSION_ID=c").Command("status")
	mt.Contains(t, contained(t, shell), "You are claude in")
}

func TestRecordOfAKilledWindowIsNotBelieved(t *testing.T) {
	m, _, host := claudeWindow(t)
	report(m, "claude", "SessionStart", "c", "")
	mt.Must(t, host.Cmd.Process.Kill())
	host.Close()
	// Its id now belongs to another process.
	records, _ := filepath.Glob(m.Home.Path("hosts", "windows", "*", "*[0-9]"))
	data, err := os.ReadFile(records[0])
	mt.Must(t, err)
	mt.Must(t, os.WriteFile(records[0], regexp.MustCompile(`"pid":\d+`).ReplaceAll(data, []byte(`"pid":1`)), 0o600))
	lacks(t, withEnv(m, "CLAUDE_CODE_SESSION_ID=c").Run("status"), "You are claude")
}
