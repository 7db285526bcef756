//go:build hosts

package hosttest

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// Main runs a package's tests in a network namespace that has only loopback,
// where the system allows one, and returns their exit status.
func Main(m *testing.M) int {
	const inside = "HOSTTEST_ISOLATED"
	if os.Getenv(inside) != "" {
		if err := loopbackUp(); err != nil {
			panic(err)
		}
		return m.Run()
	}
	if _, err := mt.Build(); err != nil { // which may need to download modules
		panic(err)
	}
	cmd := exec.CommandContext(context.Background(), os.Args[0], os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), inside+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if cmd.Start() != nil {
		return m.Run()
	}
	_ = cmd.Wait()
	return cmd.ProcessState.ExitCode()
}

func loopbackUp() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	lo, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	lo.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, lo)
}

// Processes returns the ids of the processes that have a test's own home. Hosts
// leave daemons behind, which have no other tie to the test that started them.
func Processes(home string) (pids []int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range paths {
		if env, _ := os.ReadFile(path); slices.Contains(strings.Split(string(env), "\x00"), "HOME="+home) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pids = append(pids, pid)
		}
	}
	return pids
}

func endAll(home string) {
	for pids := Processes(home); len(pids) > 0; pids = Processes(home) {
		for _, pid := range pids {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}
