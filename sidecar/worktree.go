package sidecar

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
