package hosts

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/meshmail/meshmail/sidecar"
)

// window is how a hook finds its sidecar. Both are children of the host's
// process, so the sidecar leaves this record under that process's id.
type window struct {
	PID          int       `json:"pid"`
	Socket       string    `json:"socket"`
	Dir          string    `json:"dir"`
	Conversation string    `json:"conversation"`
	Since        time.Time `json:"since"`
	path         string
}

func windowsDir(home sidecar.Home) string { return home.Path("hosts", "windows") }

func ownWindows(home sidecar.Home) string {
	return filepath.Join(windowsDir(home), strconv.Itoa(hostProcess()))
}

func conversationFile(home sidecar.Home, space, conversation string) string {
	return home.Path("hosts", "conversations", fmt.Sprintf("%.16x", sha256.Sum256([]byte(space+" "+conversation))))
}

// hostProcess returns the nearest ancestor that is not a shell. Going further
// would give a host that runs inside another the outer one's mail.
var hostProcess = sync.OnceValue(func() int {
	shells := []string{"sh", "bash", "dash", "zsh", "fish", "ksh", "ash"}
	pid := os.Getppid()
	for {
		name, parent := processInfo(pid)
		if !slices.Contains(shells, name) || parent <= 1 {
			return pid
		}
		pid = parent
	}
})

func newWindow(home sidecar.Home) window {
	dir, _ := os.Getwd()
	return window{PID: os.Getpid(), Dir: dir, Since: time.Now(), path: filepath.Join(ownWindows(home), strconv.Itoa(os.Getpid()))}
}

func (w window) announce() error {
	data, _ := json.Marshal(w)
	return writePrivate(w.path, data)
}

func (w window) withdraw() { _ = os.Remove(w.path) }

func writePrivate(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return sidecar.WriteQuickly(path, data)
}

func running(pid int) bool { return pid > 0 && syscall.Kill(pid, 0) == nil }

// findWindow returns the socket of the sidecar that serves a hook, or "". With
// shared, the host's process serves many conversations, each with a sidecar, and
// unsure says that more than one could be this conversation's.
func findWindow(home sidecar.Home, conversation, dir string, shared bool) (socket string, unsure bool) {
	var best window
	score := func(w window) int {
		switch {
		case !running(w.PID):
			return 0
		case w.Conversation == conversation && conversation != "":
			return 3
		case shared && w.Conversation != "":
			return 0
		case w.Dir == dir:
			return 2
		}
		return 1
	}
	own := ownWindows(home)
	entries, _ := os.ReadDir(own)
	for _, entry := range entries {
		var w window
		data, _ := os.ReadFile(filepath.Join(own, entry.Name()))
		if json.Unmarshal(data, &w) != nil || score(w) == 0 || score(w) < score(best) {
			continue
		}
		if unsure = shared && score(w) == score(best) && score(w) < 3; score(w) > score(best) || w.Since.After(best.Since) {
			best = w
		}
	}
	return best.Socket, unsure
}

// sweep removes the records of hosts that have ended, and of conversations long unused.
func sweep(home sidecar.Home) {
	entries, _ := os.ReadDir(windowsDir(home))
	for _, entry := range entries {
		if pid, _ := strconv.Atoi(entry.Name()); !running(pid) {
			_ = os.RemoveAll(filepath.Join(windowsDir(home), entry.Name()))
		}
	}
	conversations := home.Path("hosts", "conversations")
	entries, _ = os.ReadDir(conversations)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > 90*24*time.Hour {
			_ = os.Remove(filepath.Join(conversations, entry.Name()))
		}
	}
}
