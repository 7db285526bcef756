package sidecar

import "path/filepath"

// Worktree is a linked git worktree.
type Worktree struct {
	// Dir is its top folder, and Repository the git folder that it shares with the main checkout.
	Dir        string `json:"dir"`
	Repository string `json:"repository"`
}

// LinkedWorktree returns the linked worktree that holds dir. It is zero in a main checkout and outside git.
func LinkedWorktree(dir string) Worktree {
	dir, _ = filepath.EvalSymlinks(dir)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		common, ok := commonDir(dir)
		if !ok {
			continue
		}
		// A submodule's .git is a file too, but only a worktree's git folder names a common one.
		if has(gitDir(dir), "commondir") {
			return Worktree{dir, common}
		}
		break
	}
	return Worktree{}
}
