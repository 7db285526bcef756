package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/segmentio/encoding/json"

	"github.com/meshmail/meshmail/sidecar"
	"github.com/meshmail/meshmail/sidecar/client"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// server is an MCP server's process, with this one as its host.
type server struct {
	peer
	cmd *exec.Cmd
	end func()
}

// serve starts an MCP server and shakes hands with it.
func (r *rig) serve(cmd *exec.Cmd) server {
	in, out := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	check(cmd.Start())
	s := server{peer{bufio.NewReaderSize(out, 1<<16), json.NewEncoder(in), new(int)}, cmd, sync.OnceFunc(func() {
		// Each fails only if it has already ended.
		_, _ = in.Close(), cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
	})}
	r.later(s.end)
	s.call("initialize", object{"protocolVersion": "2025-06-18", "capabilities": object{}, "clientInfo": object{"name": "bench", "version": "1"}}, nil)
	check(s.out.Encode(object{"jsonrpc": "2.0", "method": "notifications/initialized"}))
	return s
}

func (r *rig) mcp(name string, flags ...string) server {
	return r.serve(r.command(append([]string{"mcp", "--as", name}, flags...)...))
}

func (s server) tool(name string, args object) string {
	var result struct {
		Content []struct{ Text string }
		IsError bool
	}
	s.call("tools/call", object{"name": name, "arguments": args}, &result)
	expect(!result.IsError, "%s: %v", name, result.Content)
	return result.Content[0].Text
}

// finished counts the messages that an answer shows to their end.
func finished(answer string) (n int) {
	for line := range strings.Lines(answer) {
		var start, end, total int
		if _, part, cut := strings.Cut(line, ", bytes "); line[0] == '[' && cut {
			must(fmt.Sscanf(part, "%d-%d of %d", &start, &end, &total))
		}
		if line[0] == '[' && end == total {
			n++
		}
	}
	return n
}

// mcpLink reads at the default budget, as a model does. Its next request confirms a read.
func (r *rig) mcpLink() link {
	to := r.name()
	sender, reader, loader := r.mcp(r.name()), r.mcp(to), r.sidecar(r.name())
	return link{
		through: "MCP", confirm: func() {}, rest: func() { reader.call("ping", object{}, nil) },
		send: func(text string) { sender.tool("mesh_dm", object{"to": to, "text": text}) },
		load: func(n int, text string) { fill(n, func() { must(loader.DM(r.ctx, to, text)) }) },
		read: func(wait bool) int {
			args := object{}
			if wait {
				args["waitSeconds"] = longWait.Seconds()
			}
			return finished(reader.tool("mesh_inbox", args))
		},
	}
}

// firstAnswer times a sidecar from its start to its first inbox answer.
func (r *rig) firstAnswer(name string) time.Duration {
	var s server
	defer func() { s.end() }()
	return timed(func() { s = r.mcp(name); s.tool("mesh_inbox", object{}) })
}

func starting(r *rig) {
	name, to := r.name(), r.name()
	r.mcp(to)
	run := func(input string, args ...string) trial {
		return func() time.Duration {
			cmd := r.command(args...)
			cmd.Stdin = strings.NewReader(input)
			return timed(func() { check(cmd.Run()) })
		}
	}
	send := func(bytes int) trial { return run(prose(bytes), "dm", to, "-", "--as", name) }
	all := interleave(40, run("", "help"), func() time.Duration { return r.firstAnswer(name) },
		send(100), send(1024), send(200<<10), run("", "inbox", "--as", name), run("", "roster", "--as", name),
		run(`{"hook_event_name":"PostToolUse"}`, "hook", "claude"))
	for i, row := range [][2]string{
		{"start to first answer", "MCP"}, {"one-shot send, 100 B", "CLI"}, {"one-shot send, 1 KiB", "CLI"}, {"one-shot send, 200 KiB", "CLI"},
		{"one-shot inbox", "CLI"}, {"one-shot roster", "CLI"}, {"hook with nothing to say", "CLI"},
	} {
		reportTime(row[0]+" (vs `meshmail help`)", row[1], all[i+1].median(), all[0].median())
	}
	first := interleave(5, func() time.Duration {
		empty := &rig{ctx: r.ctx, binary: r.binary, home: sidecar.Home(must(os.MkdirTemp("", "meshmail-bench-")))}
		defer empty.close()
		return empty.firstAnswer(name)
	})
	reportTime("the first start ever (vs `meshmail help`)", "MCP", first[0].median(), all[0].median())
}

// cpu returns the processor time that a process has used, where /proc tells it.
func cpu(pid int) (used time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	for _, path := range threads {
		var ns int64
		stat, _ := os.ReadFile(path)
		_, _ = fmt.Sscan(string(stat), &ns)
		used += time.Duration(ns)
	}
	return used
}

// coreShare returns the percentage of one core that processes use over a while.
func coreShare(while time.Duration, pids ...int) float64 {
	var used time.Duration
	for _, pid := range pids {
		used -= cpu(pid)
	}
	time.Sleep(while)
	for _, pid := range pids {
		used += cpu(pid)
	}
	return 100 * float64(used) / float64(while)
}

func stores(r *rig) {
	text, sender := prose(1024), r.sidecar("sender", "--join", "room")
	idle := r.mcp(r.name())
	idle.tool("mesh_inbox", object{})
	reportAmount("idle sidecar, share of a core", "MCP", "%", coreShare(3*time.Second, idle.cmd.Process.Pid), 0)
	reportAmount("idle sidecar", "MCP", "MiB", r.residentMiB(idle.cmd.Process.Pid), 0)
	reportAmount("idle sidecar", "JSON-RPC", "MiB", r.residentMiB(sender.Cmd.Process.Pid), 0)

	var firsts, searches, receipts []trial
	for _, n := range []int{100, 10_000, 100_000} {
		name := r.name()
		from := r.sidecar(r.name())
		r.mcp(name).end()
		oldest := must(from.DM(r.ctx, name, "needle"))
		fill(n-1, func() { must(from.DM(r.ctx, name, text)) })
		firsts = append(firsts, func() time.Duration { return r.firstAnswer(name) })
		call := func(tool string, args client.Args, want string) trial {
			return timing(func() {
				expect(strings.Contains(must(from.Call(r.ctx, tool, args)).Text, want), "%s lacks %s", tool, want)
			})
		}
		searches = append(searches, call("mesh_history", client.Args{"query": "needle"}, oldest))
		receipts = append(receipts, call("mesh_receipts", client.Args{"ids": []string{oldest}}, "stored"))
		if n == 100_000 {
			s := r.mcp(name)
			answer := s.tool("mesh_inbox", object{})
			reportAmount("sidecar with 100,000 waiting", "MCP", "MiB", r.residentMiB(s.cmd.Process.Pid), 0)
			expect(strings.Contains(answer, fmt.Sprint(n-finished(answer), " more messages")), "shown and held do not make %d", n)
			label, _, _ := strings.Cut(answer, "\n")
			reportAmount("label of a message from "+label[strings.LastIndexByte(label, ' ')+1:], "MCP", "B", float64(len(label)+1), 0)
			s.end()
			agent := r.sidecar(name)
			must(agent.Read(r.ctx, protocol.Read{Peek: true}))
			reportAmount("sidecar with 100,000 waiting", "JSON-RPC", "MiB", r.residentMiB(agent.Cmd.Process.Pid), 0)
			agent.Stop()
			empty := r.name()
			r.mcp(empty)
			versus("send to 100,000 waiting (vs empty)", "Go", 300, timing(func() { must(sender.DM(r.ctx, empty, text)) }),
				timing(func() { must(sender.DM(r.ctx, name, text)) }))
		}
	}
	versus("start to first answer, 100,000 waiting (vs 100)", "MCP", 10, firsts[0], firsts[2])
	all := interleave(2, searches[1], searches[2], receipts[1], receipts[2])
	reportTime("search all of 100,000 (vs 10,000)", "Go", all[1].median(), all[0].median())
	reportTime("receipt of the oldest of 100,000 (vs 10,000)", "Go", all[3].median(), all[2].median())
}
