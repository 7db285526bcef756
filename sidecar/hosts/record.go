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

func recordsOf(home sidecar.Home, host int) string {
	return filepath.Join(windowsDir(home), strconv.Itoa(host))
}

func conversationFile(home sidecar.Home, space, conversation string) string {
	return home.Path("hosts", "conversations", fmt.Sprintf("%.16x", sha256.Sum256([]byte(space+" "+conversation))))
}

func newRecord(home sidecar.Home, id Identity) windowRecord {
	dir, _ := os.Getwd()
	path := filepath.Join(recordsOf(home, hostProcess()), strconv.Itoa(os.Getpid())+"-"+pidNamespace())
	return windowRecord{Identity: id, PID: os.Getpid(), Namespace: pidNamespace(), Dir: dir, Since: time.Now(), path: path}
}

func (rec windowRecord) save() error {
	if err := rec.holdLock(); err != nil {
		return err
	}
	return writePrivate(rec.path, marshal(rec))
}

func (rec windowRecord) remove() {
	rec.removeStandby()
	_ = os.RemoveAll(rec.delegationsDir())
	_ = os.Remove(rec.path)
	_ = os.Remove(rec.lockPath())
}

func writePrivate(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return sidecar.WriteQuickly(path, data)
}

// hostsWithWindows returns the ids of the host processes that have left records.
func hostsWithWindows(home sidecar.Home) []int { return pidsIn(windowsDir(home)) }

func readRecords(home sidecar.Home, host int) (windows []windowRecord) {
	entries, _ := os.ReadDir(recordsOf(home, host))
	for _, entry := range entries {
		rec := windowRecord{path: filepath.Join(recordsOf(home, host), entry.Name())}
		if data, _ := os.ReadFile(rec.path); filepath.Ext(rec.path) == "" && json.Unmarshal(data, &rec) == nil {
			windows = append(windows, rec)
		}
	}
	return windows
}

// liveRecords returns the records of a host's open windows, and not those of a container's process that has the same id.
func liveRecords(home sidecar.Home, host int) []windowRecord {
	return slices.DeleteFunc(readRecords(home, host), func(rec windowRecord) bool { return !rec.inOurNamespace() || !rec.alive() })
}

// findRecord returns the record of the window that a hook is for, or one with no socket. With
// shared, the host's process serves many conversations, each with a sidecar, and
// unsure says that more than one could be this conversation's.
func findRecord(home sidecar.Home, conversation, dir string, shared bool) (best windowRecord, unsure bool) {
	score := func(rec windowRecord) int {
		switch {
		case rec.PID == 0:
			return 0
		case rec.Conversation == conversation && conversation != "":
			return 3
		case shared && rec.Conversation != "":
			return 0
		case rec.Dir == dir:
			return 2
		}
		return 1
	}
	for _, rec := range liveRecords(home, hostProcess()) {
		if score(rec) == 0 || score(rec) < score(best) {
			continue
		}
		if unsure = shared && score(rec) == score(best) && score(rec) < 3; score(rec) > score(best) || rec.Since.After(best.Since) {
			best = rec
		}
	}
	return best, unsure
}

// removeStaleRecords removes the records of windows that have ended, and of conversations long unused.
func removeStaleRecords(cfg sidecar.Config) {
	for _, host := range hostsWithWindows(cfg.Home) {
		for _, rec := range readRecords(cfg.Home, host) {
			if !rec.alive() { // it was killed before it could do this itself
				forgetPassing(cfg, rec)
				rec.remove()
			}
		}
		if !running(host) {
			_ = os.Remove(recordsOf(cfg.Home, host)) // only if it is empty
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

func (rec windowRecord) lockPath() string { return rec.path + ".lock" }

func (rec windowRecord) holdLock() error {
	if err := os.MkdirAll(filepath.Dir(rec.path), 0o700); err != nil {
		return err
	}
	lock, _ := heldLocks.LoadOrStore(rec.path, flock.New(rec.lockPath()))
	return lock.(*flock.Flock).Lock()
}

// A record of the first release has no namespace and no lock, and its sidecar may still be running.
func (rec windowRecord) inOurNamespace() bool {
	return rec.Namespace == "" || rec.Namespace == pidNamespace()
}

func (rec windowRecord) alive() bool {
	if rec.Namespace == "" {
		return running(rec.PID)
	}
	lock := flock.New(rec.lockPath(), flock.SetFlag(os.O_RDONLY))
	defer func() { _ = lock.Close() }()
	free, err := lock.TryRLock()
	return !free && err == nil
}
