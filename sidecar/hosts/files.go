package hosts

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/google/renameio/v2"

	"github.com/meshmail/meshmail/sidecar/hosts/hostfile"
)

// change is what is to become of one file. A nil content means that there is no file.
type change struct {
	path          string
	before, after []byte
	differences   []string
}

func (c change) verb(made, changed, removed string) string {
	switch {
	case c.before == nil:
		return made
	case c.after == nil:
		return removed
	}
	return changed
}

func same(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }

// apply makes every change. If one fails, it takes back those before it.
func apply(changes []change) error {
	var made []string
	for i, c := range changes {
		now, err := hostfile.Read(c.path)
		if err == nil && same(now, c.after) {
			continue // two of the paths are links to one file
		}
		if err != nil || !same(now, c.before) {
			return rollBack(changes[:i], made, fmt.Errorf("another program has just changed %s: try again", c.path))
		}
		made = append(made, missingDirs(c.path)...)
		if err := writeFile(c.path, c.after); err != nil {
			if cause, ok := errors.AsType[syscall.Errno](err); ok {
				err = cause // the rest of the error names a temporary file
			}
			return rollBack(changes[:i+1], made, fmt.Errorf("%s cannot be written: %w; --dry-run shows what to put where it is kept", c.path, err))
		}
	}
	return nil
}

func rollBack(changes []change, dirs []string, cause error) error {
	var failures []error
	for _, c := range slices.Backward(changes) {
		if now, _ := hostfile.Read(c.path); !same(now, c.before) {
			if err := writeFile(c.path, c.before); err != nil {
				failures = append(failures, fmt.Errorf("%s could not be put back: %w", c.path, err))
			}
		}
	}
	removeEmptyDirs(dirs)
	if failures != nil {
		return errors.Join(cause, errors.Join(failures...))
	}
	return unchanged(cause)
}

// followLinks returns where a path leads, even if nothing is there yet.
func followLinks(path string) string {
	for range 40 { // the kernel's limit, which ends a loop of links
		if target, err := filepath.EvalSymlinks(path); err == nil {
			return target
		}
		dir := filepath.Dir(path)
		if dir == path {
			break
		}
		if _, err := os.Stat(dir); errors.Is(err, syscall.ELOOP) {
			break
		}
		dir = followLinks(dir)
		path = filepath.Join(dir, filepath.Base(path))
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if path = target; !filepath.IsAbs(target) {
			path = filepath.Join(dir, target)
		}
	}
	return path
}

// missingDirs returns the folders that writing a file would make.
func missingDirs(path string) (dirs []string) {
	for dir := filepath.Dir(followLinks(path)); ; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
			return dirs
		}
		dirs = append(dirs, dir)
	}
}

func removeEmptyDirs(dirs []string) {
	for _, dir := range slices.Backward(slices.Sorted(slices.Values(dirs))) {
		_ = syscall.Rmdir(dir) // one that is in use stays
	}
}

// writeFile writes through links, and keeps a file's mode, owner and other names. Nil content removes the file.
func writeFile(path string, content []byte) error {
	path = followLinks(path)
	if content == nil {
		return os.Remove(path)
	}
	info, err := os.Stat(path)
	if err != nil {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		return renameio.WriteFile(path, content, 0o600)
	}
	if stat := info.Sys().(*syscall.Stat_t); stat.Nlink == 1 {
		// A file cannot be replaced if it is a mount point, is another user's, or is in a folder that is not writable.
		err := replace(path, content, info.Mode(), stat)
		if !errors.Is(err, syscall.EBUSY) && !errors.Is(err, syscall.EROFS) && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	// It is cut to length last, so that on a full disk the old content still has its room.
	if _, err = f.Write(content); err == nil {
		err = errors.Join(f.Truncate(int64(len(content))), f.Sync())
	}
	return errors.Join(err, f.Close())
}

func replace(path string, content []byte, mode fs.FileMode, stat *syscall.Stat_t) error {
	f, err := renameio.TempFile(filepath.Dir(path), path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Cleanup() }()
	_, err = f.Write(content)
	if err := errors.Join(err, f.Chown(int(stat.Uid), int(stat.Gid)), f.Chmod(mode)); err != nil {
		return err
	}
	return f.CloseAtomicallyReplace()
}
