package sidecar

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/directory"
)

// Repository is the git folder that a repository's worktrees share. It is "" outside any.
type Repository string

// RepositoryOf returns the repository that holds dir. It reads git's files, since running git would double the time of a one-shot command.
func RepositoryOf(dir string) Repository {
	_, common := checkoutOf(dir)
	return Repository(common)
}

// checkoutOf returns the top folder of the checkout that holds dir, and its common git folder. Both are "" outside git.
func checkoutOf(dir string) (top, common string) {
	dir, _ = filepath.EvalSymlinks(dir)
	for ; dir != ""; dir = filepath.Dir(dir) {
		if common, ok := commonDir(dir); ok {
			return dir, common
		}
		if dir == filepath.Dir(dir) {
			break
		}
	}
	return "", ""
}

// CheckWorktree fails in a linked worktree whose repository has moved. Its space is then unknown, and not that of the folder around it.
func CheckWorktree(dir string) error {
	top, _ := checkoutOf(dir)
	for dir, _ = filepath.EvalSymlinks(dir); dir != top && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if git := gitDir(dir); filepath.Base(filepath.Dir(git)) == "worktrees" {
			return fmt.Errorf("%q is a worktree of a repository that is no longer at %q: run `git worktree repair` in that repository, or give --space", dir, filepath.Dir(filepath.Dir(git)))
		}
	}
	return nil
}

// Worktree is a linked git worktree.
type Worktree struct {
	// Dir is its top folder, and Repository the git folder that it shares with the main checkout.
	Dir        string `json:"dir"`
	Repository string `json:"repository"`
	// GitDir is its own folder within Repository, which stays when the worktree is moved.
	GitDir string `json:"gitDir"`
}

// LinkedWorktree returns the linked worktree that holds dir. It is zero in a main checkout and outside git.
func LinkedWorktree(dir string) Worktree {
	// A submodule's .git is a file too, but only a worktree's git folder names a common one.
	if top, common := checkoutOf(dir); top != "" && has(gitDir(top), "commondir") {
		return Worktree{top, common, gitDir(top)}
	}
	return Worktree{}
}

// followPlace returns a function that gives a working folder with the branch that is checked out there, if any.
// Every roster calls it, so it searches for the checkout only when HEAD is not where it last was.
func followPlace(folder string) func() directory.Place {
	var mu sync.Mutex
	var headFile string
	return func() directory.Place {
		mu.Lock()
		defer mu.Unlock()
		place := directory.Place{Folder: folder}
		head, err := admin.ReadSmallFile(headFile, admin.MaxSmallFile)
		if err != nil {
			if top, _ := checkoutOf(folder); top != "" {
				headFile = filepath.Join(gitDir(top), "HEAD")
				head, _ = admin.ReadSmallFile(headFile, admin.MaxSmallFile)
			}
		}
		// With git's reftable format, HEAD names this placeholder and not the branch.
		if branch, ok := strings.CutPrefix(strings.TrimSpace(string(head)), "ref: refs/heads/"); ok && branch != ".invalid" {
			place.Branch = branch
		}
		return place
	}
}

func has(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return err == nil
}

// commonDir returns the git folder that all worktrees of the checkout at dir share.
func commonDir(dir string) (string, bool) {
	git := gitDir(dir)
	if !has(git, "HEAD") {
		// A bare repository is its own git folder.
		if !has(dir, "HEAD") || !has(dir, "objects") || !has(dir, "refs") {
			return "", false
		}
		common, err := filepath.EvalSymlinks(dir)
		return common, err == nil
	}
	common, err := filepath.EvalSymlinks(follow(filepath.Join(git, "commondir"), git, "", git))
	return common, err == nil
}

// gitDir returns the git folder of a checkout at dir, which need not exist.
func gitDir(dir string) string {
	git := filepath.Join(dir, ".git")
	return follow(git, dir, "gitdir:", git)
}

// follow returns the path that a file names, relative to base, or otherwise if there is no such file.
func follow(file, base, prefix, otherwise string) string {
	text, err := admin.ReadSmallFile(file, admin.MaxSmallFile)
	if err != nil {
		return otherwise
	}
	path := strings.TrimSpace(strings.TrimPrefix(string(text), prefix))
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(base, path)
}
