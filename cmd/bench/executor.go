package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/meshmail/meshmail/sidecar/client"
)

const quickCLI = `#!/bin/sh
cat >/dev/null
echo '{"type":"result","subtype":"success","is_error":false,"result":"ok","total_cost_usd":0}'`

func executing(r *rig) {
	dir := r.home.Path("work")
	cli := filepath.Join(dir, "claude")
	check(errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(cli, []byte(quickCLI), 0o700)))
	worker := r.command("worker", "--role", "r", "--cli", "claude", "--daily-requests", "0", "--dir", dir)
	worker.Env = append(worker.Env, "PATH="+dir+":/usr/bin:/bin", "HOME="+dir)
	ready := bufio.NewReader(must(worker.StdoutPipe()))
	check(worker.Start())
	r.later(func() { check(errors.Join(worker.Process.Signal(syscall.SIGTERM), worker.Wait())) })
	must(ready.ReadString('\n'))
	asker, text := r.sidecar(r.name()), prose(1024)
	versus("request to a worker's reply (vs its CLI alone)", "Go", 100, timing(func() {
		check(exec.CommandContext(r.ctx, cli).Run())
	}), settled(func() {
		result := must(asker.Call(r.ctx, "mesh_anycast", client.Args{"role": "r", "text": text, "waitSeconds": 50}))
		expect(strings.Contains(result.Text, ", done\n  ok"), "%s", result.Text)
	}))

	plans := func(n int) trial {
		text := []byte("nodes:\n  - {id: n0, tool: fs.write, input: {file: n0, content: x}}\n")
		for i := 1; i < n; i++ {
			text = fmt.Appendf(text, "  - {id: n%d, needs: [n%d], tool: fs.write, input: {file: n%[1]d, content: {$artifact: n%[2]d}}}\n", i, i/2)
		}
		path := filepath.Join(dir, fmt.Sprint(n, ".yaml"))
		check(os.WriteFile(path, text, 0o600))
		return func() time.Duration {
			run := r.command("run", path, "--dir", dir, "--as", r.name())
			run.Stderr = nil
			return timed(func() { check(run.Run()) })
		}
	}
	versus("plan of 1,000 nodes (vs 100)", "CLI", 2, plans(100), plans(1000))
}
