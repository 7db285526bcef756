package executor_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// fakeCLI records its process id and acts on words in its prompt, which no random tag there can spell.
const fakeCLI = `#!/bin/sh
prompt=$(cat); here=$(dirname "$0"); echo $$ >>"$here/pids"
say() { printf '{"type":"result","subtype":"success","is_error":%s,"result":"%s","total_cost_usd":0.5,"modelUsage":{"m":{"inputTokens":10,"outputTokens":5}}%s}\n' "$1" "$2" "$3"; exit; }
[ -e "$here/logged-out" ] && say true 'Not logged in' ',"terminal_reason":"api_error","api_error_status":401'
[ -e "$here/hang" ] && exec sleep 600
case $prompt in
*go-long*) say false "$(yes x | head -n 30000 | tr -d '\n')" ;;
*go-empty*) say false '' ;;
*go-hop*) say false "$("$BINARY" anycast second again --home "$MESH" --space test --as child --wait 40s 2>&1 | tr -cd 'a-z ')" ;;
*Outline*) say false 'The outline' ;;
*) say false 'Fine' ;;
esac`

// cli is a fake Claude Code in a folder of its own.
type cli struct {
	m   *mt.Mesh
	dir string
}

func newCLI(m *mt.Mesh, states ...string) cli {
	c := cli{m, m.T.TempDir()}
	// Written by a child: a fork elsewhere in this process could hold it open, and it would not run.
	write := exec.CommandContext(m.T.Context(), "/bin/sh", "-c", `printf %s "$1" >claude && chmod +x claude`, "sh", fakeCLI)
	write.Dir = c.dir
	mt.Must(m.T, write.Run())
	for _, state := range states {
		mt.Must(m.T, os.WriteFile(filepath.Join(c.dir, state), nil, 0o600))
	}
	return c
}

func (c cli) command(args ...string) *exec.Cmd {
	cmd := c.m.Command(args...)
	cmd.Dir = c.dir
	cmd.Env = append(cmd.Env, "PATH="+c.dir+":/usr/bin:/bin", "HOME="+c.dir, "BINARY="+cmd.Path, "MESH="+string(c.m.Home), "MESHMAIL_PREFER=claude")
	return cmd
}

// start runs a command until the test ends, and returns the first line of one of its outputs.
func (c cli) start(errors bool, args ...string) (*exec.Cmd, string) {
	cmd := c.command(args...)
	pipe := cmd.StdoutPipe
	if errors {
		pipe = cmd.StderrPipe
	}
	out, err := pipe()
	mt.Must(c.m.T, err)
	mt.Must(c.m.T, cmd.Start())
	c.m.T.Cleanup(func() { _ = cmd.Process.Signal(syscall.SIGTERM); _ = cmd.Wait() })
	line, err := bufio.NewReader(out).ReadString('\n')
	mt.Must(c.m.T, err)
	return cmd, line
}

func (c cli) worker(flags ...string) *exec.Cmd {
	cmd, _ := c.start(false, append([]string{"worker", "--cli", "claude"}, flags...)...)
	return cmd
}

func (c cli) runs() []string {
	pids, _ := os.ReadFile(filepath.Join(c.dir, "pids"))
	return strings.Fields(string(pids))
}

func (c cli) awaitRuns(n int) {
	c.m.T.Helper()
	mt.Eventually(c.m.T, "the CLI runs", func() bool { return len(c.runs()) == n })
}

func (c cli) awaitNoChild() {
	c.m.T.Helper()
	mt.Eventually(c.m.T, "no child is left", func() bool {
		states, _ := exec.CommandContext(c.m.T.Context(), "ps", "-o", "stat=", "-p", strings.Join(c.runs(), ",")).Output()
		return !regexp.MustCompile(`(?m)^[^Z\s]`).Match(states)
	})
}

func start(t *testing.T) (m *mt.Mesh, alice *mt.Agent) {
	t.Parallel()
	m = mt.New(t)
	return m, m.Start("alice")
}

func TestThreeWorkersServeSixtyRequests(t *testing.T) {
	m, alice := start(t)
	doomed, loggedOut, sound := newCLI(m, "hang"), newCLI(m, "logged-out"), newCLI(m)
	victim := doomed.worker("--role", "reviewer")
	loggedOut.worker("--role", "reviewer")
	var asked []string
	for range 60 {
		asked = append(asked, alice.Ask("reviewer", "look"))
	}
	doomed.awaitRuns(1)
	mt.Eventually(t, "the roster says why", func() bool {
		return regexp.MustCompile(`: paused.*\n  the executor is unavailable`).MatchString(alice.Call("mesh_roster", nil, nil))
	})
	sound.worker("--role", "reviewer", "--concurrency", "3", "--daily-cost", "0")
	mt.Must(t, victim.Process.Kill())
	var answered []string
	for range asked {
		it := alice.Next()
		if answered = append(answered, it.ReplyTo); it.Text != "Fine" || it.Cost.Tokens != 15 || *it.Cost.USD != 0.5 {
			t.Fatalf("got %+v", it)
		}
	}
	mt.Equal(t, slices.Sorted(slices.Values(answered)), slices.Sorted(slices.Values(asked)))
	mt.Equal(t, []int{len(alice.Drain()), len(sound.runs())}, []int{0, 60})
	for _, c := range []cli{doomed, loggedOut, sound} {
		c.awaitNoChild()
	}
}

func TestWorkerRepliesFailsAndKeepsItsCap(t *testing.T) {
	m, alice := start(t)
	bob := m.Start("bob")
	c, flags := newCLI(m), []string{"--role", "r", "--daily-cost", "1", "--from", "alice"}
	first := c.worker(flags...)
	bob.Ask("r", "not from alice")
	alice.Ask("r", "go-long")
	mt.Equal(t, []int{len(m.Run("artifact", "get", alice.Next().Attachments[0].ID))}, []int{30_000})
	alice.Ask("r", "go-empty")
	mt.Equal(t, []message.Outcome{alice.Next().Outcome}, []message.Outcome{message.Failed})
	mt.Must(t, first.Process.Kill())
	_ = first.Wait()
	id := alice.Ask("r", "over the cap")
	c.worker(flags...)
	mt.Eventually(t, "the roster says why", func() bool { return strings.Contains(alice.Call("mesh_roster", nil, nil), "$1 of $1") })
	mt.Equal(t, []any{strings.Contains(alice.Call("mesh_receipts", client.Args{"ids": []string{id}}, nil), ": stored"), len(c.runs())}, []any{true, 2})
}

func TestCancellingARequestEndsItsChild(t *testing.T) {
	m, alice := start(t)
	c := newCLI(m, "hang")
	c.worker("--role", "r", "--tools", "write", "--from", "alice")
	id := alice.Ask("r", "x")
	c.awaitRuns(1)
	alice.Call("mesh_cancel", client.Args{"id": id}, nil)
	c.awaitNoChild()
	mt.Must(t, os.Remove(filepath.Join(c.dir, "hang")))
	alice.Ask("r", "x")
	mt.Contains(t, alice.Next().Cost.Where, "claude on ", c.dir)
}

func TestDepthCrossesAMeshHop(t *testing.T) {
	m, alice := start(t)
	first, second := newCLI(m), newCLI(m)
	first.worker("--role", "first")
	second.worker("--role", "second")
	alice.Ask("first", "go-hop")
	mt.Contains(t, alice.Next().Text, "depth limit", "ended as failed")
	mt.Equal(t, second.runs(), nil)
}

func TestPlanInTheDocsRunsAndResumes(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	c, reviewer := newCLI(m), m.Start("reviewer", "--role", "reviewer")
	text, err := os.ReadFile("../docs/examples/plan.yaml")
	mt.Must(t, errors.Join(err, os.WriteFile(filepath.Join(c.dir, "plan.yaml"), text, 0o600)))
	if out, err := c.command("run", "plan.yaml").CombinedOutput(); err == nil || !bytes.Contains(out, []byte("--allow-exec")) || len(c.runs()) > 0 {
		t.Fatalf("without --allow-exec: %s", out)
	}
	killed, line := c.start(true, "run", "plan.yaml", "--allow-exec")
	resume := []string{"run", "plan.yaml", "--allow-exec", "--resume", strings.Trim(strings.Fields(line)[1], ",")}
	request := reviewer.Next()
	mt.Must(t, killed.Process.Kill())
	_ = killed.Wait()

	resumed, _ := c.start(true, resume...)
	reviewer.Reply(request.ID, request.Text+" is good")
	mt.Must(t, resumed.Wait())
	saved, _ := os.ReadFile(filepath.Join(c.dir, "out", "api.md"))
	mt.Equal(t, []any{string(saved), len(c.runs()), len(reviewer.Drain())},
		[]any{"# Document the API\n\n## outline\n\nThe outline\n\n## review\n\nThe outline is good\n", 1, 0})

	// An edited node runs again with its dependents, and an interrupt cancels its request.
	mt.Must(t, os.WriteFile(filepath.Join(c.dir, "plan.yaml"), bytes.Replace(text, []byte("text: {$artifact: outline}"), []byte("text: again"), 1), 0o600))
	interrupted, _ := c.start(true, resume...)
	reviewer.Ack(reviewer.Next().ID)
	mt.Must(t, interrupted.Process.Signal(os.Interrupt))
	mt.Equal(t, []any{reviewer.Next().Outcome, fmt.Sprint(interrupted.Wait())}, []any{message.Cancelled, "exit status 1"})
	var out bytes.Buffer
	last := c.command(resume...)
	last.Stdout = &out
	mt.Must(t, last.Start())
	reviewer.Send("mesh_reply", client.Args{"id": reviewer.Next().ID, "text": "no", "outcome": "failed"})
	if last.Wait() == nil || !regexp.MustCompile(`outline +kept.*\nreview +failed.*\nsave +skipped.*\ncount +skipped`).Match(out.Bytes()) {
		t.Fatalf("after a failed reply:\n%s", &out)
	}
}

func TestEditingANodeWithdrawsItsOpenRequest(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	c, holder := newCLI(m), m.Start("holder", "--role", "r")
	ask := func(text string) {
		mt.Must(t, os.WriteFile(filepath.Join(c.dir, "plan.yaml"), []byte("nodes: [{id: a, anycast: {role: r, text: "+text+"}}]"), 0o600))
	}
	ask("old")
	killed := c.command("run", "plan.yaml")
	progress, err := killed.StderrPipe()
	mt.Must(t, errors.Join(err, killed.Start()))
	var said string
	for lines := bufio.NewScanner(progress); !strings.Contains(said, "waiting for request") && lines.Scan(); {
		said += lines.Text()
	}
	holder.Ack(holder.Next().ID)
	mt.Must(t, killed.Process.Kill())
	_ = killed.Wait()
	ask("new")
	resumed, _ := c.start(true, "run", "plan.yaml", "--resume", strings.Trim(strings.Fields(said)[1], ","))
	notice, request := holder.Next(), holder.Next()
	mt.Equal(t, []any{notice.Outcome, request.Text}, []any{message.Cancelled, "new"})
	holder.Reply(request.ID, "done")
	mt.Must(t, resumed.Wait())
}

func TestRunKeepsFailedOutputAndRewritesAMissingFile(t *testing.T) {
	t.Parallel()
	c := newCLI(mt.New(t))
	mt.Must(t, os.WriteFile(filepath.Join(c.dir, "plan.yaml"), []byte(`nodes:
- {id: save, tool: fs.write, input: {file: saved, content: x}}
- {id: test, tool: code.execute, input: {argv: [sh, -c, "echo FIRST; seq 100; exit 1"]}}`), 0o600))
	out, _ := c.command("run", "plan.yaml", "--allow-exec").Output()
	ids := regexp.MustCompile(`test +failed.* (art_\S+).*\nRun (\w+)`).FindStringSubmatch(string(out))
	mt.Contains(t, c.m.Run("artifact", "get", ids[1]), "FIRST\n1\n")
	elsewhere := t.TempDir()
	_ = c.command("run", "plan.yaml", "--allow-exec", "--resume", ids[2], "--dir", elsewhere).Run()
	_, err := os.Stat(filepath.Join(elsewhere, "saved"))
	mt.Must(t, err)
}

func TestRevokedWorkerEndsItsChildAndExits(t *testing.T) {
	t.Parallel()
	m, creds := mt.New(t), filepath.Join(t.TempDir(), "creds")
	m.Run("up", "--listen", fmt.Sprint("127.0.0.1:", mt.FreePort(t)))
	m.Run("invite", "w", "--role", "r", "-o", creds)
	c := newCLI(mt.New(t), "hang")
	worker := c.worker("--creds", creds)
	m.Run("anycast", "r", "x")
	c.awaitRuns(1)
	m.Run("revoke", "w")
	c.awaitNoChild()
	mt.Contains(t, fmt.Sprint(worker.Wait()), "exit status 1")
}
