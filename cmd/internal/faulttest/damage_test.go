//go:build faults && linux

package faulttest

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// harm changes a file's bytes from some place on.
type harm func(data []byte, at int, rng *rand.Rand) []byte

func flipBit(data []byte, at int, rng *rand.Rand) []byte {
	data[at] ^= 1 << rng.IntN(8)
	return data
}

func cutOff(data []byte, at int, _ *rand.Rand) []byte { return data[:at] }

// blocks returns the files under a broker's folder that hold messages, or a cluster's log of them, by name.
func blocks(t *testing.T, dir string) (paths []string, contents map[string][]byte) {
	contents = map[string][]byte{}
	mt.Must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if filepath.Base(path) == "damaged" {
			return fs.SkipDir // what an earlier fault had set aside
		}
		if err != nil || filepath.Base(filepath.Dir(path)) != "msgs" || filepath.Ext(path) != ".blk" {
			return err
		}
		if contents[path], err = os.ReadFile(path); len(contents[path]) > 0 {
			paths = append(paths, path)
		}
		return err
	}))
	return paths, contents
}

// streamOf returns the name of the stream or log that a block belongs to.
func streamOf(block string) string { return filepath.Base(filepath.Dir(filepath.Dir(block))) }

// anywhere harms any block, at any byte, and returns its stream.
func (h harm) anywhere(t *testing.T, dir string, rng *rand.Rand) (stream string) {
	paths, contents := blocks(t, dir)
	path := pick(rng, paths)
	h.apply(t, path, contents[path], rng.IntN(len(contents[path])), rng)
	return streamOf(path)
}

// near harms a stream's record of a text: the text itself, or the headers and lengths before it.
func (h harm) near(t *testing.T, dir, stream, text string, rng *rand.Rand) (found bool) {
	paths, contents := blocks(t, dir)
	for _, path := range paths {
		if at := bytes.Index(contents[path], []byte(text)); at >= 0 && streamOf(path) == stream {
			h.apply(t, path, contents[path], max(0, at+len(text)-1-rng.IntN(160)), rng)
			return true
		}
	}
	return false
}

func (h harm) apply(t *testing.T, path string, data []byte, at int, rng *rand.Rand) {
	t.Logf("damage to %s of %s, at byte %d of %d", filepath.Base(path), streamOf(path), at, len(data))
	mt.Must(t, os.WriteFile(path, h(data, at, rng), 0o600))
}

// copyAll leaves the writing to a child: a fork elsewhere in this process could hold a program open, and it would not run.
func copyAll(t *testing.T, from, to string) {
	if out, err := exec.CommandContext(context.Background(), "cp", "-a", from, to).CombinedOutput(); err != nil {
		t.Fatalf("cp: %v: %s", err, out)
	}
}

// keepCopy copies a folder that nothing is writing to. putBack replaces the folder with that copy.
func keepCopy(t *testing.T, dir string) (putBack func()) {
	older := filepath.Join(t.TempDir(), "copy")
	copyAll(t, dir, older)
	return func() {
		mt.Must(t, os.RemoveAll(dir))
		copyAll(t, older, dir)
	}
}

// disk is the path of a file system in memory.
type disk string

const diskSize = "size=4g"

func newDisk(t *testing.T) disk {
	dir := t.TempDir()
	mt.Must(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, diskSize))
	t.Cleanup(func() { mt.Must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return disk(dir)
}

// fill shrinks the disk to what it holds, until makeRoom is called.
func (d disk) fill(t *testing.T) (makeRoom func()) {
	resize := func(size string) error { return syscall.Mount("", string(d), "", syscall.MS_REMOUNT, size) }
	mt.Eventually(t, "the disk is full", func() bool {
		var stat syscall.Statfs_t
		mt.Must(t, syscall.Statfs(string(d), &stat))
		err := resize("nr_blocks=" + strconv.FormatUint(stat.Blocks-stat.Bfree, 10))
		if !errors.Is(err, syscall.EINVAL) { // a write came in between
			mt.Must(t, err)
		}
		return err == nil
	})
	return func() { mt.Must(t, resize(diskSize)) }
}

func saysFull(text string) bool {
	return strings.Contains(text, "is full") || strings.Contains(text, syscall.ENOSPC.Error())
}
