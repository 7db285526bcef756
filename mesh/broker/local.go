package broker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

// Local is the broker of one home folder.
type Local struct {
	// Dir holds the broker's data, log and address.
	Dir string
	// Command is a program and arguments that call Serve on the same Dir.
	Command []string
}

// Address is where a running broker listens.
type Address struct {
	Addr string `json:"addr"`
	PID  int    `json:"pid"`
	// Monitor is the address of its monitoring endpoint, if it has one.
	Monitor string `json:"monitor,omitempty"`
	// System is its operating system, which is not ours if it runs in a virtual machine that shares the home.
	System string `json:"system,omitempty"`
	// Repairs says that the broker checks and repairs its files. That of the first release does not.
	Repairs bool `json:"repairs,omitempty"`
}

const (
	runningFile = "running.lock" // locked by the broker for as long as it lives
	startFile   = "start.lock"
	addressFile = "address.json"
	stoppedFile = "stopped"
	logFile     = "broker.log"

	// startTimeout leaves time to recover a large store.
	startTimeout = time.Minute
	maxLog       = 4 << 20
)

func (l Local) path(name string) string { return filepath.Join(l.Dir, name) }

func (l Local) remove(names ...string) {
	for _, name := range names {
		_ = os.Remove(l.path(name)) // it is usually not there
	}
}

func (l Local) alive() bool {
	lock := flock.New(l.path(runningFile))
	defer func() { _ = lock.Close() }()
	free, err := lock.TryRLock()
	return err == nil && !free
}

// Running returns the broker's address if it is up. The address file outlives a crash, and its port
// and process id may be another program's by now. So it counts only while the broker holds its lock.
func (l Local) Running() (a Address, ok bool) {
	data, err := os.ReadFile(l.path(addressFile))
	return a, err == nil && json.Unmarshal(data, &a) == nil && l.alive()
}

// Dial connects to the broker, restarting it if it has died, but not if Stop ended it.
func (l Local) Dial() (net.Conn, error) {
	a, err := l.ensure(false)
	if err = cmp.Or(err, l.OutOfFiles()); err != nil {
		return nil, err
	}
	return a.Dial()
}

// Dial connects to the address, and starts nothing.
func (a Address) Dial() (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: 2 * time.Second}).DialContext(context.Background(), "tcp", a.Addr)
	// A sandbox with its own loopback refuses connections just as a stopped broker does. Only this variable tells them apart.
	ownLoopback := errors.Is(err, syscall.ECONNREFUSED) && os.Getenv("SANDBOX_RUNTIME") != ""
	if errors.Is(err, os.ErrPermission) || errors.Is(err, syscall.ENETUNREACH) || ownLoopback {
		err = fmt.Errorf("%w (%w)", ErrSandbox, err)
	}
	return conn, err
}

// ErrSandbox is the error of a process that may not reach a broker which is running.
var ErrSandbox = errors.New("it is running, and a sandbox keeps this command from it. Use meshmail's MCP tools, which run outside, " +
	"or let the sandbox connect to 127.0.0.1 and write to meshmail's home folder")

// Stopped reports whether Stop ended the broker, and nothing has started it since.
func (l Local) Stopped() bool { return l.has(stoppedFile) }

// HasData reports whether the broker has ever run.
func (l Local) HasData() bool { return l.has("jetstream") }

func (l Local) has(name string) bool {
	_, err := os.Stat(l.path(name))
	return err == nil
}

// Start starts the broker unless it is running.
func (l Local) Start() (Address, error) {
	if a, ok := l.Running(); ok {
		return a, nil
	}
	if err := os.MkdirAll(l.Dir, 0o700); err != nil {
		return Address{}, err
	}
	return l.ensure(true)
}

func (l Local) ensure(evenIfStopped bool) (Address, error) {
	if a, ok := l.Running(); ok {
		return a, nil
	}
	starting := flock.New(l.path(startFile))
	if err := starting.Lock(); err != nil {
		return Address{}, err
	}
	defer func() { _ = starting.Close() }()
	if l.Stopped() && !evenIfStopped {
		return Address{}, errors.New("`meshmail down` stopped it, and `meshmail up` starts it again; if its home has moved to a cluster, restart this agent instead")
	}
	var exited <-chan error
	for giveUp := time.Now().Add(startTimeout); time.Now().Before(giveUp); {
		if a, ok := l.Running(); ok {
			return a, nil
		}
		if !l.UseReserve() {
			return Address{}, l.fullError()
		}
		if exited == nil && !l.alive() {
			var err error
			if exited, err = l.spawn(); err != nil {
				return Address{}, fmt.Errorf("cannot start the broker: %w", err)
			}
		}
		select {
		case err := <-exited:
			if exited = nil; !l.alive() {
				return Address{}, fmt.Errorf("the broker did not start (%w): %s", err, l.lastLogLine())
			}
		case <-time.After(time.Millisecond):
		}
	}
	return Address{}, fmt.Errorf("the broker did not start within %s; see %s", startTimeout, l.path(logFile))
}

// spawn starts a broker that outlives its starter and holds nothing of it: no
// terminal, folder, environment or pipe that someone may be waiting on.
func (l Local) spawn() (<-chan error, error) {
	l.remove(addressFile)
	if info, err := os.Stat(l.path(logFile)); err == nil && info.Size() > maxLog {
		l.remove(logFile)
	}
	log, err := os.OpenFile(l.path(logFile), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	inherited, _ := openFiles()
	for _, name := range inherited {
		if fd, _ := strconv.Atoi(name); fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
	cmd := exec.Command(l.Command[0], l.Command[1:]...) //nolint:noctx // it outlives any context
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = "/", []string{}, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	exited := make(chan error, 1)
	go func() { exited <- cmp.Or(cmd.Wait(), errors.New("it exited")) }()
	return exited, nil
}

func (l Local) lastLogLine() string {
	log, _ := os.ReadFile(l.path(logFile))
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	return lines[len(lines)-1] + " (from " + l.path(logFile) + ")"
}

// Stop ends the broker, and reports whether it was running. Sidecars then
// leave it down until the next Start.
func (l Local) Stop(ctx context.Context) (bool, error) {
	starting := flock.New(l.path(startFile))
	if err := starting.Lock(); errors.Is(err, os.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer func() { _ = starting.Close() }()
	if err := os.WriteFile(l.path(stoppedFile), nil, 0o600); err != nil {
		return false, err
	}
	if !l.alive() {
		return false, nil
	}
	// Every acknowledged message is on disk, so a broker that ignores SIGTERM can be killed.
	var a Address
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		signalled := false
		for giveUp := time.Now().Add(10 * time.Second); time.Now().Before(giveUp) && ctx.Err() == nil; time.Sleep(time.Millisecond) {
			if !l.alive() {
				return true, nil
			}
			// It has no address while it repairs its files.
			if a.PID == 0 {
				a, _ = l.Running()
			}
			if signalled || a.PID == 0 {
				continue
			}
			// One that cannot be signalled from here stops by itself when it sees stoppedFile.
			if signalled = true; l.runsAs(a) {
				if err := syscall.Kill(a.PID, signal); err != nil && !errors.Is(err, syscall.ESRCH) {
					return true, err
				}
			}
		}
	}
	if a.PID == 0 {
		return true, fmt.Errorf("the broker is starting or repairing its files, and stops once that is done; see %s", l.path(logFile))
	}
	return true, fmt.Errorf("the broker did not stop: it is process %d where it was started, which may be a container", a.PID)
}

// runsAs reports whether the broker has its process id here too. If it runs in a container, that id
// belongs to another process here, which must not be signalled.
func (l Local) runsAs(a Address) bool {
	if runtime.GOOS != "linux" {
		return a.System == "" || a.System == runtime.GOOS
	}
	lock, err := os.Stat(l.path(runningFile))
	open, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", a.PID))
	return err == nil && a.PID != os.Getpid() && slices.ContainsFunc(open, func(path string) bool {
		file, err := os.Stat(path)
		return err == nil && os.SameFile(file, lock)
	})
}
