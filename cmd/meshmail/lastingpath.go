package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// whichFlag has connect say which binary is running, so that a shim can be asked where it leads.
const whichFlag = "which-binary"

// lastingPath returns a path that leads to this binary. It prefers a link, or whatever else leadsTo
// accepts, on PATH or by which the binary was started: that outlives an upgrade, which removes the
// folder of the old version. All of PATH is searched, since a shim often puts that folder first.
func lastingPath(leadsTo func(path, binary string) bool) (string, error) {
	file, err := os.Executable()
	binary, _ := filepath.EvalSymlinks(file)
	var candidates []string
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		candidates = append(candidates, filepath.Join(dir, "meshmail"))
	}
	started, _ := exec.LookPath(os.Args[0])
	started, _ = filepath.Abs(started)
	for _, path := range append(candidates, started) {
		if filepath.IsAbs(path) && path != binary && leadsTo(path, binary) {
			return path, nil
		}
	}
	return file, err
}

// shimTarget returns the meshmail binary that running path ends in, or "".
func shimTarget(ctx context.Context, path string) string {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, "connect", "claude", "--"+whichFlag)
	// Hosts run it in any folder, so one that only this project's version file makes work will not do.
	cmd.Dir, cmd.WaitDelay = "/", time.Second
	out, err := cmd.Output()
	if err != nil {
		return ""
	}
	return string(out)
}
