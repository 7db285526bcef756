package sidecar

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"github.com/meshmail/meshmail/mesh/message"
)

const (
	holderFile = "holder.json"
	socketFile = "sock"
	// maxSocketPath is within the limit of both Linux and macOS.
	maxSocketPath = 100
	// nameWait covers a holder that is starting, dying, or a brief one-shot command.
	nameWait = 3 * time.Second
)

// Holder describes the process that holds a name.
type Holder struct {
	PID     int       `json:"pid"`
	Command string    `json:"command"`
	Dir     string    `json:"dir"`
	Since   time.Time `json:"since"`
	Roles   []string  `json:"roles"`
	// Socket is empty unless the holder serves one.
	Socket string `json:"socket"`
}

// HeldError is the refusal of a name that another process holds.
type HeldError struct {
	Agent, Space string
	Holder
}

func (e *HeldError) Error() string {
	return fmt.Sprintf("the name %s in space %s is held by process %d (meshmail %s, in %q, since %s); stop it, or take another name with --as",
		e.Agent, e.Space, e.PID, e.Command, e.Dir, e.Since.Format(time.DateTime))
}

func (e *HeldError) Unwrap() error { return message.Conflict }

func readHolder(dir string) (h Holder) {
	data, _ := os.ReadFile(filepath.Join(dir, holderFile))
	_ = json.Unmarshal(data, &h) // no holder is the zero Holder
	return h
}

// dial connects to the holder's socket, or returns nil. A path left by a killed
// holder may since have been taken by another user.
func (h Holder) dial(ctx context.Context) net.Conn {
	info, err := os.Stat(h.Socket)
	if err != nil {
		return nil
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || int(stat.Uid) != os.Getuid() {
		return nil
	}
	conn, _ := new(net.Dialer).DialContext(ctx, "unix", h.Socket)
	return conn
}

// nameLock is a held name. The system frees it when its process dies.
type nameLock struct {
	dir    string
	lock   *flock.Flock
	holder Holder
}

func lockName(ctx context.Context, cfg Config) (*nameLock, error) {
	dir := cfg.Home.AgentDir(cfg.Space, cfg.Agent)
	n := &nameLock{dir: dir, lock: flock.New(filepath.Join(dir, "lock"))}
	for giveUp := time.Now().Add(nameWait); ; time.Sleep(2 * time.Millisecond) {
		free, err := n.lock.TryLock()
		if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, errors.Join(err, n.lock.Close())
		}
		if free {
			break
		}
		holder := readHolder(dir)
		conn := holder.dial(ctx)
		if conn != nil {
			_ = conn.Close()
		}
		if conn != nil || time.Now().After(giveUp) {
			return nil, &HeldError{cfg.Agent, cfg.Space, holder}
		}
	}
	n.clear(readHolder(dir))
	cwd, _ := os.Getwd()
	n.holder = Holder{PID: os.Getpid(), Command: cfg.Command, Dir: cwd, Since: time.Now(), Roles: cfg.Roles}
	return n, n.saveHolder()
}

func (n *nameLock) saveHolder() error {
	data, _ := json.Marshal(n.holder)
	return WriteQuickly(filepath.Join(n.dir, holderFile), data)
}

// shortDir starts the private folder of a socket whose usual path is too long.
const shortDir = "/tmp/meshmail-"

// listen opens the name's socket, in a folder that only its user can enter.
func (n *nameLock) listen(ctx context.Context) (net.Listener, error) {
	path := filepath.Join(n.dir, socketFile)
	if len(path) > maxSocketPath || strings.ContainsAny(path, "\r\n") {
		dir, err := os.MkdirTemp(filepath.Split(shortDir))
		if err != nil {
			return nil, err
		}
		path = filepath.Join(dir, socketFile)
	}
	n.holder.Socket = path
	_ = os.Remove(path) // left by a holder that was killed before it announced itself
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Chmod(path, 0o600), n.saveHolder()); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// clear removes what a holder leaves behind.
func (n *nameLock) clear(h Holder) {
	_ = os.Remove(filepath.Join(n.dir, holderFile))
	if h.Socket != "" {
		_ = os.Remove(h.Socket)
	}
	if dir := filepath.Dir(h.Socket); dir != n.dir && strings.HasPrefix(dir, shortDir) {
		_ = os.Remove(dir)
	}
}

func (n *nameLock) release() {
	if n != nil {
		n.clear(n.holder)
		_ = n.lock.Close()
	}
}

// HolderPID returns the process that last took a name in this home and has not given it up, or 0.
func (h Home) HolderPID(space, agent string) int { return readHolder(h.AgentDir(space, agent)).PID }
