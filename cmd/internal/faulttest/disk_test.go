//go:build faults && linux

package faulttest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/meshmail/meshmail/mesh/message"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestFullDisk(t *testing.T) {
	for name, killed := range map[string]bool{"under a running broker": false, "and then the broker is killed": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fullDisk(t, killed)
		})
	}
}

func fullDisk(t *testing.T, killed bool) {
	const size = 32 << 20
	disk := t.TempDir()
	mt.Must(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, fmt.Sprint("size=", size)))
	t.Cleanup(func() { mt.Must(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	m := mt.At(t, filepath.Join(disk, "home"))
	ann, bob := m.Start("ann", "--join", "news"), m.Start("bob", "--join", "news")

	// Each is larger than a page, so none fits in the end of one that a file already has.
	padding, stored := strings.Repeat("x", 5000), map[string]string{}
	send := func() error {
		text, send, to := fmt.Sprint(len(stored), padding), ann.C.DM, "bob"
		if len(stored)%2 == 0 {
			send, to = ann.C.Post, "news"
		}
		id, err := send(t.Context(), to, text)
		if err == nil && stored[id] != "" {
			t.Fatalf("the id %s was given twice", id)
		} else if err == nil {
			stored[id] = text
		}
		return err
	}
	for range 20 {
		mt.Must(t, send())
	}
	confirmed := bob.Next().ID
	bob.Ack(confirmed)

	// A little room is left, so that it is the broker's own write that is cut short.
	ballast := filepath.Join(disk, "ballast")
	if err := os.WriteFile(ballast, make([]byte, size), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk gave %v", err)
	}
	info, err := os.Stat(ballast)
	mt.Must(t, err)
	mt.Must(t, os.Truncate(ballast, info.Size()-64<<10))
	broker, _ := m.Broker().Running()
	for err == nil {
		err = send()
	}
	t.Logf("after %d messages: %v", len(stored), err)
	if killed {
		mt.Must(t, syscall.Kill(broker.PID, syscall.SIGKILL))
	}
	out, failure := m.Command("dm", "bob", padding, "--as", "cat").CombinedOutput()
	for _, err := range []error{err, send(), fmt.Errorf("%w: %s", failure, out)} {
		if err == nil || !strings.Contains(err.Error(), "the disk that holds "+disk) {
			t.Errorf("a send on a full disk gave: %v", err)
		}
	}
	if !errors.Is(err, message.Full) {
		t.Errorf("the code of a send on a full disk is %s", message.CodeOf(err))
	}

	// Mail can be read and confirmed with no room at all, also under a broker that starts then.
	bob.Process.Stop()
	m.Run("down")
	if err := os.WriteFile(ballast, make([]byte, size), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk gave %v", err)
	}
	bob = m.Start("bob")
	whileFull := bob.Next().ID
	bob.Ack(whileFull)

	mt.Must(t, os.Remove(ballast))
	freed := time.Now()
	mt.Eventually(t, "sends work again", func() bool { return send() == nil })
	t.Logf("sends worked again %s after there was room", time.Since(freed).Round(time.Millisecond))
	mt.Must(t, errors.Join(send(), send()))

	// What is on the disk must be whole too, so new processes read it.
	bob.Process.Stop()
	m.Run("down")
	items := m.Start("bob").Drain()
	delete(stored, confirmed)
	delete(stored, whileFull)
	for id, text := range stored {
		if !slices.ContainsFunc(items, func(it message.Item) bool { return it.ID == id && it.Text == text }) {
			t.Errorf("message %s, %.8q, is lost or harmed", id, text)
		}
	}
	if slices.Contains(message.IDs(items), confirmed) || slices.Contains(message.IDs(items), whileFull) {
		t.Error("confirmed mail came back")
	}
	if incidents, err := m.Broker().Incidents(); len(incidents) > 0 || err != nil {
		t.Errorf("a full disk was taken for damage: %+v, %v", incidents, err)
	}
}
