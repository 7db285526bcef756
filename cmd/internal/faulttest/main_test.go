//go:build faults && linux

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"testing"

	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

const insideEnv = "FAULT_INSIDE"

// TestMain runs the tests as process 1 of new process, network and mount
// namespaces. However they end, the kernel then removes all that they made.
func TestMain(m *testing.M) {
	if os.Getenv(insideEnv) == "" {
		if err := runInside(); err != nil {
			log.Fatal(err)
		}
		return
	}
	if os.Getpid() != 1 {
		log.Fatalf("%s is set outside the tests' own namespaces", insideEnv)
	}
	// `ip netns` keeps its names under /run.
	if err := errors.Join(syscall.Mount("proc", "/proc", "proc", 0, ""), syscall.Mount("tmpfs", "/run", "tmpfs", 0, "")); err != nil {
		log.Fatal(err)
	}
	if out, err := exec.CommandContext(context.Background(), "ip", "link", "set", "lo", "up").CombinedOutput(); err != nil {
		log.Fatalf("the fault tests need iproute2: %v %s", err, out)
	}
	m.Run()
}

func runInside() error {
	// Built here first, where modules can still be fetched.
	if _, err := mt.Build(); err != nil {
		return err
	}
	if err := buildStepped(); err != nil {
		return err
	}
	tmp, err := os.MkdirTemp("", "faults")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(tmp) }()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	runtime.LockOSThread() // Pdeathsig follows the thread
	cmd := exec.CommandContext(ctx, os.Args[0], os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), insideEnv+"=1", "TMPDIR="+tmp), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET, Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL,
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("the fault tests need root, to make namespaces: %w", err)
	}
	return cmd.Wait()
}
