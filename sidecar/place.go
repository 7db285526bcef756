package sidecar

import (
	"path/filepath"
	"strings"

	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/directory"
)

// placeOf returns a working folder with the branch that is checked out there, if any.
func placeOf(folder string) directory.Place {
	place := directory.Place{Folder: folder}
	if top, _ := checkoutOf(folder); top != "" {
		head, _ := admin.ReadSmallFile(filepath.Join(gitDir(top), "HEAD"), admin.MaxSmallFile)
		// With git's reftable format, HEAD names this placeholder and not the branch.
		if branch, ok := strings.CutPrefix(strings.TrimSpace(string(head)), "ref: refs/heads/"); ok && branch != ".invalid" {
			place.Branch = branch
		}
	}
	return place
}
