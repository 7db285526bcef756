package sidecar

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/meshmail/meshmail/mesh/message"
)

// DefaultSpace returns the space of the git repository that holds dir, which
// its worktrees share, or "default" outside any. It reads git's files, since
// running git would double the time of a one-shot command.
func DefaultSpace(dir string) string {
	dir, _ = filepath.EvalSymlinks(dir)
	for ; dir != ""; dir = filepath.Dir(dir) {
		if common, ok := commonDir(dir); ok {
			label := strings.TrimSuffix(filepath.Base(strings.TrimSuffix(common, "/.git")), ".git")
			digest := sha256.Sum256([]byte(common))
			return fmt.Sprintf("%s-%x", cmp.Or(message.MakeName(label, 24), "repo"), digest[:4])
		}
		if dir == filepath.Dir(dir) {
			break
		}
	}
	return "default"
}

// commonDir returns the git folder that all worktrees of the checkout at dir share.
func commonDir(dir string) (string, bool) {
	git := filepath.Join(dir, ".git")
	git = follow(git, dir, "gitdir:", git)
	if _, err := os.Stat(filepath.Join(git, "HEAD")); err != nil {
		return "", false
	}
	common, err := filepath.EvalSymlinks(follow(filepath.Join(git, "commondir"), git, "", git))
	return common, err == nil
}

// follow returns the path that a file names, relative to base, or otherwise if there is no such file.
func follow(file, base, prefix, otherwise string) string {
	text, err := os.ReadFile(file)
	if err != nil {
		return otherwise
	}
	path := strings.TrimSpace(strings.TrimPrefix(string(text), prefix))
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(base, path)
}
