package hosts

import (
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/gofrs/flock"
)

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
