package hosts

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/meshmail/meshmail/sidecar"
)

// windowRecord is how a hook finds its sidecar. Both are children of the host's
// process, so the sidecar leaves this record under that process's id.
type windowRecord struct {
	Identity
	PID          int       `json:"pid"`
	Socket       string    `json:"socket"`
	Dir          string    `json:"dir"`
	Conversation string    `json:"conversation"`
	Since        time.Time `json:"since"`
	// Passing says that this is a one-shot run or a subagent, which gets no notices.
	Passing bool `json:"passing,omitempty"`
	// Terminal is the process that shows a Codex thread, if that is known. Replaces is the one
	// that shows it unless it is a subagent's. Hidden says that none does.
	Terminal process `json:"terminal,omitzero"`
	Replaces process `json:"replaces,omitzero"`
	Hidden   bool    `json:"hidden,omitempty"`
	// Searching says that the host's daemon has yet to name the conversation. DaemonVariables are what that daemon hands on.
	Searching       bool     `json:"searching,omitempty"`
	DaemonVariables []string `json:"daemonVariables,omitempty"`
	// Warning is for the person at the window.
	Warning string `json:"warning,omitempty"`
	// Standby is the socket that served before the window had a name.
	Standby string `json:"standby,omitempty"`
	// Namespace is where its process ids have meaning. Containers that share a home each have their own.
	Namespace string `json:"namespace,omitempty"`
	path      string
}

func windowsDir(home sidecar.Home) string { return home.Path("hosts", "windows") }

func windowsOf(home sidecar.Home, host int) string {
	return filepath.Join(windowsDir(home), strconv.Itoa(host))
}

func conversationFile(home sidecar.Home, space, conversation string) string {
	return home.Path("hosts", "conversations", fmt.Sprintf("%.16x", sha256.Sum256([]byte(space+" "+conversation))))
}

func newRecord(home sidecar.Home, id Identity) windowRecord {
	dir, _ := os.Getwd()
	path := filepath.Join(windowsOf(home, hostProcess()), strconv.Itoa(os.Getpid())+"-"+pidNamespace())
	return windowRecord{Identity: id, PID: os.Getpid(), Namespace: pidNamespace(), Dir: dir, Since: time.Now(), path: path}
}

func (w windowRecord) save() error {
	if err := w.holdLock(); err != nil {
		return err
	}
	return writePrivate(w.path, marshal(w))
}

func (w windowRecord) remove() {
	w.removeStandby()
	_ = os.RemoveAll(w.delegationsDir())
	_ = os.Remove(w.path)
	_ = os.Remove(w.lockPath())
}

func writePrivate(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return sidecar.WriteQuickly(path, data)
}

// hostsWithWindows returns the ids of the host processes that have left records.
func hostsWithWindows(home sidecar.Home) []int { return pidsIn(windowsDir(home)) }

func readWindows(home sidecar.Home, host int) (windows []windowRecord) {
	entries, _ := os.ReadDir(windowsOf(home, host))
	for _, entry := range entries {
		w := windowRecord{path: filepath.Join(windowsOf(home, host), entry.Name())}
		if data, _ := os.ReadFile(w.path); filepath.Ext(w.path) == "" && json.Unmarshal(data, &w) == nil {
			windows = append(windows, w)
		}
	}
	return windows
}

// liveWindows returns a host's open windows, and not those of a container's process that has the same id.
func liveWindows(home sidecar.Home, host int) []windowRecord {
	return slices.DeleteFunc(readWindows(home, host), func(w windowRecord) bool { return !w.inOurNamespace() || !w.alive() })
}

// findWindow returns the window that a hook is for, or one with no socket. With
// shared, the host's process serves many conversations, each with a sidecar, and
// unsure says that more than one could be this conversation's.
func findWindow(home sidecar.Home, conversation, dir string, shared bool) (best windowRecord, unsure bool) {
	score := func(w windowRecord) int {
		switch {
		case w.PID == 0:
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
	for _, w := range liveWindows(home, hostProcess()) {
		if score(w) == 0 || score(w) < score(best) {
			continue
		}
		if unsure = shared && score(w) == score(best) && score(w) < 3; score(w) > score(best) || w.Since.After(best.Since) {
			best = w
		}
	}
	return best, unsure
}

// removeStaleRecords removes the records of windows that have ended, and of conversations long unused.
func removeStaleRecords(cfg sidecar.Config) {
	for _, host := range hostsWithWindows(cfg.Home) {
		for _, w := range readWindows(cfg.Home, host) {
			if !w.alive() { // it was killed before it could do this itself
				forgetPassing(cfg, w)
				w.remove()
			}
		}
		if !running(host) {
			_ = os.Remove(windowsOf(cfg.Home, host)) // only if it is empty
		}
	}
	conversations := cfg.Home.Path("hosts", "conversations")
	entries, _ := os.ReadDir(conversations)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > 90*24*time.Hour {
			_ = os.Remove(filepath.Join(conversations, entry.Name()))
		}
	}
}

// A process id is given out again, and means nothing outside its container. So a
// window counts as open for as long as its sidecar holds a lock beside its record.

// pidNamespace names the set of process ids that this process sees.
var pidNamespace = sync.OnceValue(func() string {
	link, err := os.Readlink("/proc/self/ns/pid")
	if err != nil {
		return "machine"
	}
	return strings.Trim(link, "pid:[]")
})

// heldLocks keeps each lock's file open until the process ends.
var heldLocks sync.Map

func (w windowRecord) lockPath() string { return w.path + ".lock" }

func (w windowRecord) holdLock() error {
	if err := os.MkdirAll(filepath.Dir(w.path), 0o700); err != nil {
		return err
	}
	lock, _ := heldLocks.LoadOrStore(w.path, flock.New(w.lockPath()))
	return lock.(*flock.Flock).Lock()
}

// A record of the first release has no namespace and no lock, and its sidecar may still be running.
func (w windowRecord) inOurNamespace() bool {
	return w.Namespace == "" || w.Namespace == pidNamespace()
}

func (w windowRecord) alive() bool {
	if w.Namespace == "" {
		return running(w.PID)
	}
	lock := flock.New(w.lockPath(), flock.SetFlag(os.O_RDONLY))
	defer func() { _ = lock.Close() }()
	free, err := lock.TryRLock()
	return !free && err == nil
}
