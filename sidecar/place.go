package sidecar

import (
	"path/filepath"
	"strings"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/admin"
)

// placeOf returns a working folder with the branch that is checked out there, if any.
func placeOf(folder string) mesh.Place {
	place := mesh.Place{Folder: folder}
	for dir := folder; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if head, err := admin.ReadSmallFile(filepath.Join(gitDir(dir), "HEAD"), admin.MaxSmallFile); err == nil {
			// With git's reftable format, HEAD names this placeholder and not the branch.
			if branch, ok := strings.CutPrefix(strings.TrimSpace(string(head)), "ref: refs/heads/"); ok && branch != ".invalid" {
				place.Branch = branch
			}
			break
		}
	}
	return place
}
