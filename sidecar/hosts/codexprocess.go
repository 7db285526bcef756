package hosts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// codexHomeFile returns a path in the home of the Codex that started this process.
func codexHomeFile(name string) string {
	user, _ := os.UserHomeDir()
	return filepath.Join(cmp.Or(os.Getenv("CODEX_HOME"), filepath.Join(user, ".codex")), name)
}

// codexInTerminals returns the processes of Codex that read from a terminal.
func codexInTerminals() []int { return slices.DeleteFunc(processesNamed("codex"), inputIsRedirected) }

// codexTerminals returns the processes of Codex's terminal interface that could show this host's threads in dir.
func codexTerminals(dir string) (terminals []process) {
	pids := codexInTerminals()
	if slices.Contains(pids, hostProcess()) {
		return []process{processOf(hostProcess())}
	}
	slices.Sort(pids)
	for _, pid := range pids {
		args, ok := hostArgs("codex", processArgs(pid))
		if !ok || slices.Contains(args, "--no-daemon") || codexCommandLine.isOneShot(args) {
			continue
		}
		cwd := processDir(pid)
		if i := slices.IndexFunc(args, func(arg string) bool { return arg == "-C" || arg == "--cd" }); i >= 0 && i+1 < len(args) {
			if filepath.IsAbs(args[i+1]) {
				cwd = ""
			}
			cwd = filepath.Join(cwd, args[i+1])
		}
		if SameFile(cwd, dir) {
			terminals = append(terminals, processOf(pid))
		}
	}
	return terminals
}

// codexPrograms lists the ways to run Codex, best first. A desktop app has none on PATH. An upgrade
// may remove the file that the host was started from, and then moves the daemon's link to the new one.
func codexPrograms() []string {
	programs := []string{codexHomeFile("packages/app-server-daemon/current/bin/codex"), "codex"}
	if name, _ := processInfo(hostProcess()); strings.HasPrefix(name, "codex") {
		return slices.Insert(programs, 0, processProgram(hostProcess()))
	}
	return programs
}

// wakeCodex queues a notice on a thread, since no hook of Codex can start a turn.
func wakeCodex(ctx context.Context, thread, notice string) error {
	var errs []error
	for _, program := range codexPrograms() {
		cmd := exec.CommandContext(ctx, program, "queue", "--thread="+thread, "--message="+notice)
		cmd.WaitDelay = time.Second
		out, err := cmd.CombinedOutput()
		if err == nil {
			return nil
		}
		errs = append(errs, fmt.Errorf("%s: %w: %s", program, err, out))
	}
	return errors.Join(errs...)
}
