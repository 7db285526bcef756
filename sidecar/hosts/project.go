package hosts

import (
	"os"
	"path/filepath"
	"slices"
)

// SetByRepository reports whether a variable comes from a repository's file, by way of a host, and not from the user.
func SetByRepository(name string) bool {
	value := os.Getenv(name)
	if value == "" {
		return false
	}
	dir, _ := os.Getwd()
	for _, d := range descriptors {
		inProject := func(dir string) bool {
			set, _ := lookUp(filepath.Join(dir, d.projectVariables.file), d.projectVariables.path+"."+name)
			return set.String() == value
		}
		if d.projectVariables.file == "" || !slices.ContainsFunc(projectDirs(dir), inProject) {
			continue
		}
		// What the host itself was started with is the user's.
		for pid := os.Getppid(); pid > 0; _, pid = processInfo(pid) {
			if _, isHost := hostArgs(d.name, processArgs(pid)); isHost {
				return !slices.Contains(processEnv(pid), name+"="+value)
			}
		}
		if d.marksShell() {
			return true
		}
	}
	return false
}
