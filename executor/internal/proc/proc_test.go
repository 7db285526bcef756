package proc

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
)

func script(dir, text string) Spec {
	return Spec{Argv: []string{"/bin/sh", "-c", text}, Env: []string{"PATH=/usr/bin:/bin"}, Dir: dir}
}

// stubborn starts a grandchild that ignores SIGTERM and holds the pipe "alive" open, and waits until it does.
const stubborn = `sh -c 'trap "" TERM; exec 3>alive; : >ready; exec sleep 600' & until [ -e ready ]; do sleep 0.01; done; `

// watchGrandchild returns a folder for stubborn, and a wait for the grandchild's end.
func watchGrandchild(t *testing.T) (dir string, gone func()) {
	dir = t.TempDir()
	alive, ended := filepath.Join(dir, "alive"), make(chan struct{})
	if err := syscall.Mkfifo(alive, 0o600); err != nil {
		t.Fatal(err)
	}
	go func() { _, _ = os.ReadFile(alive); close(ended) }()
	return dir, func() {
		select {
		case <-ended:
		case <-time.After(time.Minute):
			t.Error("the grandchild lives on")
		}
	}
}

func TestOutput(t *testing.T) {
	spec := script("", "cat; echo oops >&2; exit 3")
	spec.Stdin = strings.Repeat("x", 200_000)
	out, err := Run(t.Context(), spec)
	if err != nil || string(out.Stdout) != spec.Stdin || string(out.Stderr) != "oops\n" || out.Status != 3 {
		t.Errorf("got %d bytes, %q, status %d, %v", len(out.Stdout), out.Stderr, out.Status, err)
	}
	spec.MaxOutput = 100
	if out, err = Run(t.Context(), spec); !errors.Is(err, ErrTooLarge) || len(out.Stdout)+len(out.Stderr) != 100 {
		t.Errorf("got %d bytes, %v", len(out.Stdout), err)
	}
}

func TestTimeout(t *testing.T) {
	spec := script("", "sleep 600")
	spec.Timeout = 20 * time.Millisecond
	if _, err := Run(t.Context(), spec); !errors.Is(err, ErrTimedOut) {
		t.Errorf("got %v", err)
	}
}

func TestDescendantsEndAfterExit(t *testing.T) {
	prefixes := map[string]string{"in the group": ""}
	if runtime.GOOS == "linux" {
		prefixes["outside it"] = "setsid "
	}
	for name, prefix := range prefixes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, gone := watchGrandchild(t)
			if _, err := Run(t.Context(), script(dir, prefix+stubborn)); err != nil {
				t.Error(err)
			}
			gone()
		})
	}
}

func TestCancelIsPoliteFirst(t *testing.T) {
	t.Parallel()
	dir, gone := watchGrandchild(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	spec := script(dir, stubborn+`trap 'echo bye; exit' TERM; echo up; wait`)
	spec.Watch = func([]byte, bool) error { cancel(); return nil }
	if out, err := Run(ctx, spec); !errors.Is(err, context.Canceled) || string(out.Stdout) != "up\nbye\n" {
		t.Errorf("got %q, %v", out.Stdout, err)
	}
	gone()
}

func TestDescendantsEndWhenWeAreKilled(t *testing.T) {
	const variable = "PROC_TEST_DIR"
	if dir := os.Getenv(variable); dir != "" {
		spec := script(dir, stubborn+"echo up; wait")
		spec.Watch = func([]byte, bool) error { return syscall.Kill(os.Getpid(), syscall.SIGKILL) }
		_, _ = Run(t.Context(), spec)
		return
	}
	dir, gone := watchGrandchild(t)
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), variable+"="+dir)
	if err := cmd.Run(); err == nil {
		t.Error("the parent was not killed")
	}
	gone()
}
