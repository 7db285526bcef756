package main

import (
	"os"
	"os/exec"
	"path/filepath"
)

// program returns a path to this binary. It prefers a link by which that was started, or that is
// on PATH: a package manager's link outlives the versioned file that it points at.
func program() (string, error) {
	file, err := os.Executable()
	running, statErr := os.Stat(file)
	for _, name := range []string{os.Args[0], "meshmail"} {
		link, _ := exec.LookPath(name)
		if found, err := os.Stat(link); err == nil && statErr == nil && os.SameFile(found, running) {
			if link, err = filepath.Abs(link); err == nil && link != file {
				return link, nil
			}
		}
	}
	return file, err
}
