package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
)

// Process is a sidecar that this program started, with a client of it.
type Process struct {
	*Client
	// Socket is where further clients can Dial.
	Socket string
	Cmd    *exec.Cmd
}

// Start runs cmd, which is `meshmail sidecar` with any flags, and connects to it.
func Start(ctx context.Context, cmd *exec.Cmd) (*Process, error) {
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	var complaint bytes.Buffer
	if cmd.Stderr == nil {
		cmd.Stderr = &complaint
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		return nil, fmt.Errorf("the sidecar did not start (%w): %s", cmp.Or(cmd.Wait(), err), bytes.TrimSpace(complaint.Bytes()))
	}
	p := &Process{Socket: strings.TrimSuffix(line, "\n"), Cmd: cmd}
	if p.Client, err = Dial(ctx, p.Socket); err != nil {
		return nil, errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	return p, nil
}

// Stop ends the sidecar cleanly and waits for it. It can be repeated.
func (p *Process) Stop() { p.end(syscall.SIGTERM) }

// Kill ends the sidecar as a crash would, and waits for it.
func (p *Process) Kill() { p.end(syscall.SIGKILL) }

func (p *Process) end(signal syscall.Signal) {
	// Each fails only if the process has already ended.
	_ = p.Cmd.Process.Signal(signal)
	_ = p.Cmd.Wait()
	p.Close()
}
