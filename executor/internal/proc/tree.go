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

// tree is a child and its descendants.
type tree struct {
	// guard leads the group. Until we wait for it, the group's id cannot be reused.
	guard      *exec.Cmd
	guardInput io.Closer
	// mark is a variable that descendants keep when they leave the group, as CLIs' shells do.
	mark string
}

func newTree() (*tree, error) {
	guard := exec.Command("/bin/sh", "-c", guardScript) //nolint:noctx // it must outlive any context
	guard.Env, guard.SysProcAttr = []string{}, &syscall.SysProcAttr{Setpgid: true}
	guardInput, err := guard.StdinPipe()
	if err == nil {
		err = guard.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("starting a process group: %w", err)
	}
	return &tree{guard, guardInput, "PROC_FAMILY_" + rand.Text() + "=1"}, nil
}

func (t *tree) add(cmd *exec.Cmd, env []string) {
	cmd.Env = append([]string{t.mark}, env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: t.guard.Process.Pid}
}

// signal reports whether it found any marked process.
func (t *tree) signal(sig syscall.Signal) bool {
	group, pids := t.guard.Process.Pid, marked(t.mark)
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
func (t *tree) end(quiet <-chan struct{}) {
	deadline := time.Now().Add(grace)
	left := t.signal(syscall.SIGTERM)
	select {
	case <-quiet:
	case <-time.After(grace):
	}
	// Only a parent can wait for a process, so those that are left are polled.
	for left && time.Now().Before(deadline) && len(marked(t.mark)) > 0 {
		time.Sleep(10 * time.Millisecond)
	}
	t.signal(syscall.SIGKILL)
}

func (t *tree) release() {
	_ = t.guardInput.Close()
	_ = t.guard.Wait()
}
