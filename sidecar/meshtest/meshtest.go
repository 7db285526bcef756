// Package meshtest gives tests a throwaway home, with a real broker and real
// sidecar processes, and ends them all afterwards.
//
//	m := meshtest.New(t)
//	bob := m.Start("bob")
//	m.Start("alice").DM("bob", "Hello")
//	meshtest.Contains(t, bob.Next().Text, "Hello")
package meshtest

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/broker"
	"github.com/meshmail/meshmail/sidecar"
)

// Space is the space of every test that names no other.
const Space = "test"

// Root returns the folder of the module.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// Binary returns the path of meshmail, built under the race detector if the test is.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := Build()
	Must(t, err)
	return path
}

// Build is Binary for code that has no test at hand.
var Build = sync.OnceValues(func() (string, error) {
	dir, args := filepath.Join(Root(), ".cache", "test"), []string{"build"}
	if Race() {
		dir, args = dir+"-race", append(args, "-race")
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }()
	path := filepath.Join(dir, "meshmail")
	cmd := exec.CommandContext(context.Background(), "go", append(args, "-o", path, "./cmd/meshmail")...)
	cmd.Dir = Root()
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building meshmail: %w\n%s", err, out)
	}
	return path, nil
})

// Race reports whether the test runs under the race detector.
func Race() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits for a condition, and fails the test if it never holds.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(Patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatalf("gave up waiting: %s", what)
		}
	}
}

// Patience is how long a test waits for what should come at once.
const Patience = 45 * time.Second

// Mesh is a home folder and what runs in it.
type Mesh struct {
	T    testing.TB
	Home sidecar.Home
	// Dir is the working folder of its commands.
	Dir string
	// More adds to their environment.
	More []string
	// Program, if set, is the binary that they run instead of [Binary].
	Program string
}

func (m *Mesh) program() string {
	if m.Program != "" {
		return m.Program
	}
	return Binary(m.T)
}

// New returns an empty home. Its broker starts with the first command.
func New(t testing.TB) *Mesh { return At(t, filepath.Join(t.TempDir(), "home")) }

// At is New for a home at a given path.
func At(t testing.TB, dir string) *Mesh {
	m := &Mesh{T: t, Home: sidecar.Home(dir)}
	local := m.Broker()
	t.Cleanup(func() {
		if _, err := local.Stop(context.Background()); err != nil {
			t.Error(err)
		}
		CheckLog(t, "the broker", filepath.Join(local.Dir, "broker.log"))
	})
	return m
}

// Broker returns the home's broker.
func (m *Mesh) Broker() broker.Local { return m.Home.Broker(m.program()) }

// Keys returns the home's keys.
func (m *Mesh) Keys() *admin.Keys {
	keys, err := m.Home.Keys()
	Must(m.T, err)
	return keys
}

// Operator returns a connection that may do anything in Space.
func (m *Mesh) Operator() *admin.Operator {
	op, err := sidecar.Operate(m.T.Context(), sidecar.Config{Home: m.Home, Space: Space, Program: m.program()})
	Must(m.T, err)
	m.T.Cleanup(op.Close)
	return op
}

// Env is the whole environment of a command in this home.
func (m *Mesh) Env() []string {
	// Without the last, a binary built under the race detector sleeps a second on exit.
	return append([]string{"MESHMAIL_HOME=" + string(m.Home), "MESHMAIL_SPACE=" + Space, "GORACE=atexit_sleep_ms=0 halt_on_error=1"}, m.More...)
}

// Command returns a meshmail command in this home.
func (m *Mesh) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(m.program(), args...) //nolint:noctx // tests end their processes themselves
	cmd.Env, cmd.Dir = m.Env(), m.Dir
	return cmd
}

// Run runs a command that must succeed, and returns its output.
func (m *Mesh) Run(args ...string) string {
	m.T.Helper()
	var complaint bytes.Buffer
	cmd := m.Command(args...)
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		m.T.Fatalf("meshmail %s: %v\n%s", strings.Join(args, " "), err, &complaint)
	}
	return string(out)
}

// Background runs a command until the test ends, and returns the lines of both its outputs.
func (m *Mesh) Background(args ...string) (next func() string) {
	cmd, lines := m.Command(args...), make(chan string, 1024)
	out, err := cmd.StdoutPipe()
	Must(m.T, err)
	cmd.Stderr = cmd.Stdout
	Must(m.T, cmd.Start())
	m.T.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		if _ = cmd.Wait(); cmd.ProcessState.ExitCode() == raceStatus {
			m.T.Errorf("meshmail %s had a data race", args[0])
		}
	})
	go func() {
		defer close(lines)
		for scanner := bufio.NewScanner(out); scanner.Scan(); {
			lines <- scanner.Text()
		}
	}()
	return func() string {
		m.T.Helper()
		select {
		case line, ok := <-lines:
			if ok {
				return line
			}
		case <-time.After(Patience):
		}
		m.T.Fatalf("meshmail %s printed no further line", args[0])
		return ""
	}
}
