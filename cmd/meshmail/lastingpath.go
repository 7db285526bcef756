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

// lastingPath returns a link or a version manager's shim that leads to program, or else program.
// Those outlive an upgrade, which removes the folder of the old version. All of
// PATH is searched, since a shim often puts that folder first.
func lastingPath(ctx context.Context, program string) string {
	binary, _ := filepath.EvalSymlinks(program)
	var candidates []string
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		candidates = append(candidates, filepath.Join(dir, "meshmail"))
	}
	for _, path := range append(candidates, os.Args[0]) {
		target, err := filepath.EvalSymlinks(path)
		if err == nil && filepath.IsAbs(path) && path != binary && (target == binary || shimTarget(ctx, path) == binary) {
			return path
		}
	}
	return program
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
	target, _ := filepath.EvalSymlinks(string(out))
	return target
}
