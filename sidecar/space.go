package sidecar

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/meshmail/meshmail/mesh/message"
)

// Folder returns the repository's main checkout, or the repository itself if it is bare.
func (r Repository) Folder() string { return strings.TrimSuffix(string(r), "/.git") }

// id stays the same when the repository is moved within its file system, or spelled differently. An inode's number
// is given out again, so it counts only with its time of birth. Where there is none, the path must do.
func (r Repository) id() string {
	if inode, born := birthOf(string(r)); born != 0 {
		return fmt.Sprintf("%x-%x", inode, born)
	}
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(r)))
}

func (r Repository) nameFrom(seed string) string {
	label := strings.TrimSuffix(filepath.Base(r.Folder()), ".git")
	return fmt.Sprintf("%s-%.4x", cmp.Or(message.MakeName(label, 24), "repo"), sha256.Sum256([]byte(seed)))
}

const tieVersion = 1

// tie is the record of a repository's space. It is kept in the home, so nothing in a repository can choose its space.
type tie struct {
	Version int    `json:"version"`
	Space   string `json:"space"`
	// Repository is where it was last used.
	Repository Repository `json:"repository"`
}

const tiesDir = "repositories"

func (h Home) tie(id string) (t tie) {
	data, _ := os.ReadFile(h.Path(tiesDir, id))
	if json.Unmarshal(data, &t) != nil || t.Version != tieVersion || !message.ValidName(t.Space) {
		return tie{}
	}
	return t
}

// ties returns the records of the repositories that are still where they were last used.
func (h Home) ties() (all []tie) {
	for _, id := range h.list(tiesDir) {
		if t := h.tie(id); t.Space != "" && has(string(t.Repository), "HEAD") && t.Repository.id() == id {
			all = append(all, t)
		}
	}
	return all
}

// SpaceOf returns a repository's space, or "default" outside any. It changes nothing.
func (h Home) SpaceOf(r Repository) string {
	if r == "" {
		return "default"
	}
	id := r.id()
	if t := h.tie(id); t.Space != "" {
		return t.Space
	}
	// Its first name comes from its path, unless a repository that has moved away from there still has that name.
	name := r.nameFrom(string(r))
	if slices.ContainsFunc(h.ties(), func(t tie) bool { return t.Space == name && t.Repository.nameFrom(string(t.Repository)) != name }) {
		return r.nameFrom(id)
	}
	return name
}

// Tie records a repository's space and place, unless that is done.
func (h Home) Tie(r Repository, space string) error {
	id, t := r.id(), tie{tieVersion, space, r}
	if h.tie(id) == t {
		return nil
	}
	data, _ := json.Marshal(t)
	return cmp.Or(h.prepare(), os.MkdirAll(h.Path(tiesDir), 0o700), renameio.WriteFile(h.Path(tiesDir, id), data, 0o600))
}

// Folders returns the repositories that are tied to each space.
func (h Home) Folders() map[string][]string {
	folders := map[string][]string{}
	for _, t := range h.ties() {
		folders[t.Space] = append(folders[t.Space], t.Repository.Folder())
	}
	return folders
}

// Spaces returns the spaces that have been used from this home.
func (h Home) Spaces() []string {
	return slices.DeleteFunc(h.list("spaces"), func(name string) bool { return !message.ValidName(name) })
}

// AddSpace lists a space among those of the home, though it may have no agent here.
func (h Home) AddSpace(space string) error { return os.MkdirAll(h.Path("spaces", space), 0o700) }
