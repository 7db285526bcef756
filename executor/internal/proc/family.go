package proc

import (
	"crypto/rand"
	"fmt"
	"io"
	"os/exec"
	"syscall"
	"time"
)

// grace is how long there is between SIGTERM and SIGKILL.
const grace = 2 * time.Second

// guardScript kills its group when its input closes, which happens however we
// die. Linux's parent-death signal would reach only a CLI's launcher.
const guardScript = `trap '' TERM; read _; kill -s KILL 0`

// family is a child and its descendants.
type family struct {
	// guard leads the group. Until we wait for it, the group's id cannot be reused.
	guard    *exec.Cmd
	lifeline io.Closer
	// mark is a variable that descendants keep when they leave the group, as CLIs' shells do.
	mark string
}

func newFamily() (*family, error) {
	guard := exec.Command("/bin/sh", "-c", guardScript) //nolint:noctx // it must outlive any context
	guard.Env, guard.SysProcAttr = []string{}, &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := guard.StdinPipe()
	if err == nil {
		err = guard.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("starting a process group: %w", err)
	}
	return &family{guard, lifeline, "PROC_FAMILY_" + rand.Text() + "=1"}, nil
}

func (f *family) adopt(cmd *exec.Cmd, env []string) {
	cmd.Env = append([]string{f.mark}, env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: f.guard.Process.Pid}
}

// signal reports whether it found any marked process.
func (f *family) signal(sig syscall.Signal) bool {
	group, pids := f.guard.Process.Pid, marked(f.mark)
	_ = syscall.Kill(-group, sig)
	for _, pid := range pids {
		if its, err := syscall.Getpgid(pid); err == nil && its != group {
			_ = syscall.Kill(pid, sig)
		}
	}
	return len(pids) > 0
}

// end asks all to stop, and kills them after the grace. quiet closes once the
// child has exited and nothing holds its output.
func (f *family) end(quiet <-chan struct{}) {
	deadline := time.Now().Add(grace)
	left := f.signal(syscall.SIGTERM)
	select {
	case <-quiet:
	case <-time.After(grace):
	}
	// Only a parent can wait for a process, so stragglers are polled.
	for left && time.Now().Before(deadline) && len(marked(f.mark)) > 0 {
		time.Sleep(10 * time.Millisecond)
	}
	f.signal(syscall.SIGKILL)
}

func (f *family) release() {
	_ = f.lifeline.Close()
	_ = f.guard.Wait()
}
