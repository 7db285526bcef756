package sidecar_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

func TestOneSidecarHoldsAName(t *testing.T) {
	m, _, bob := pair(t)
	out, err := m.Command("sidecar", "--as", "bob").CombinedOutput()
	if err == nil {
		t.Fatal("a second sidecar took the name")
	}
	mt.Contains(t, string(out), fmt.Sprintf("held by process %d", bob.Process.Cmd.Process.Pid))
	bob.Process.Kill()
	mt.Contains(t, m.Start("bob").Call("mesh_status", nil, nil), "You are bob")
}

func TestTwentySidecarsStartTogether(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	flood(t, 20, func(i int) (string, error) {
		p, err := client.Start(t.Context(), m.Command("sidecar", "--as", fmt.Sprint("a", i), "--join", "all", "--role", "any"))
		if err == nil {
			t.Cleanup(p.Stop)
		}
		return "", err
	})
	mt.Contains(t, m.Run("roster", "--as", "a0"), "20 agents in space test, 20 online")
	log, err := os.ReadFile(filepath.Join(m.Broker().Dir, "broker.log"))
	if n := strings.Count(string(log), "\n"); err != nil || n != 1 {
		t.Fatalf("want one broker and no complaint, got %v:\n%s", err, log)
	}
}

func signalBroker(m *mt.Mesh, signal syscall.Signal) {
	var pid int
	mt.Eventually(m.T, "the broker is up", func() bool {
		address, ok := m.Broker().Running()
		pid = address.PID
		return ok
	})
	mt.Must(m.T, syscall.Kill(pid, signal))
}

func TestKilledBrokerComesBack(t *testing.T) {
	m, alice, bob := pair(t, "--join", "news")
	var got []message.Item
	var sent []string
	for range 4 {
		killed := make(chan struct{})
		sent = append(sent, flood(t, 400, func(i int) (string, error) {
			if i == 200 {
				signalBroker(m, syscall.SIGKILL)
				close(killed)
			}
			if i%2 == 0 {
				return alice.C.Post(t.Context(), "news", "x")
			}
			return alice.C.DM(t.Context(), "bob", "x")
		})...)
		<-killed
		got = append(got, bob.Drain()...)
	}
	mt.Equal(t, slices.Sorted(slices.Values(message.IDs(got))), slices.Sorted(slices.Values(sent)))
}

func TestUnreachableBrokerIsReported(t *testing.T) {
	for name, stall := range map[string]func(*mt.Mesh) (resume func()){
		"paused": func(m *mt.Mesh) func() {
			signalBroker(m, syscall.SIGSTOP)
			return func() { signalBroker(m, syscall.SIGCONT) }
		},
		"down": func(m *mt.Mesh) func() {
			m.Run("down")
			return func() { m.Run("up") }
		},
	} {
		t.Run(name, func(t *testing.T) {
			m, alice, bob := pair(t)
			args := client.Args{"to": "bob", "text": "x", "key": "k"}
			resume := stall(m)
			alice.Refused("mesh_roster", nil, message.Unreachable, "roster is unknown")
			alice.Refused("mesh_dm", args, message.Unreachable, "broker is unreachable")
			mt.Contains(t, alice.Call("mesh_status", nil, nil), "not connected")
			resume()
			mt.Equal(t, []string{alice.Send("mesh_dm", args)}, message.IDs(bob.Drain()))
		})
	}
}

func TestLongHomeWithSpacesAndAccentsWorks(t *testing.T) {
	t.Parallel()
	m := mt.At(t, filepath.Join(t.TempDir(), strings.Repeat(`Zoë's "très" long $folder\ `, 6), "home"))
	bob := m.Start("bob")
	m.Run("dm", "bob", "hello")
	mt.Contains(t, m.Run("inbox", "--as", "bob", "--peek"), "hello")
	info, err := os.Stat(bob.Process.Socket)
	if err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the socket: %v, %v", info, err)
	}
	bob.Process.Stop()
	if _, err := os.Stat(filepath.Dir(bob.Process.Socket)); err == nil {
		t.Fatal("the socket's folder was left behind")
	}
}

func TestEachRepositoryIsASpace(t *testing.T) {
	t.Parallel()
	m, top := mt.New(t), t.TempDir()
	// The files that `git init` and `git worktree add` write.
	for path, text := range map[string]string{
		"a/app/.git/HEAD": "", "a/app/src/main.go": "", "b/app/.git/HEAD": "",
		"a/app/.git/worktrees/fix/HEAD": "", "a/app/.git/worktrees/fix/commondir": "../..\n",
		"fix/.git": "gitdir: " + top + "/a/app/.git/worktrees/fix\r\n",
	} {
		mt.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(top, path)), 0o700))
		mt.Must(t, os.WriteFile(filepath.Join(top, path), []byte(text), 0o600))
	}
	in := func(dir string, args ...string) string {
		cmd := m.Command(args...)
		cmd.Dir, cmd.Env = filepath.Join(top, dir), append(cmd.Env, "MESHMAIL_SPACE=")
		out, _ := cmd.CombinedOutput()
		return string(out)
	}
	mt.Contains(t, in("a/app/src", "status", "--as", "claude"), "in space app-")
	mt.Contains(t, in("b/app", "dm", "claude", "x", "--as", "codex"), "space app-", `no agent "claude"`)
	mt.Contains(t, in("fix", "dm", "claude", "from the worktree", "--as", "codex"), "Stored")
	mt.Contains(t, in("b/app", "inbox", "--as", "claude"), "No unread")
	mt.Contains(t, in("a/app", "inbox", "--as", "claude"), "from the worktree")
}

func TestBrokerHoldsNoPipeOfItsStarter(t *testing.T) {
	t.Parallel()
	r, w, err := os.Pipe()
	mt.Must(t, err)
	cmd := mt.New(t).Command("up")
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = w, w, []*os.File{w}
	mt.Must(t, errors.Join(cmd.Run(), w.Close(), r.SetReadDeadline(time.Now().Add(mt.Patience))))
	out, err := io.ReadAll(r)
	mt.Must(t, err)
	mt.Contains(t, string(out), "is up")
}

func TestBadInputLeavesTheSidecarRunning(t *testing.T) {
	_, alice, bob := pair(t)
	waiting := alice.DM("bob", "still here")
	conn, err := new(net.Dialer).DialContext(t.Context(), "unix", bob.Process.Socket)
	mt.Must(t, err)
	lines := protocol.NewLines(conn)
	defer func() { _ = lines.Close() }()
	call := func(method, params string) string {
		return `{"jsonrpc":"2.0","id":7,"method":"` + method + `","params":` + params + `}`
	}
	dm := func(args string) string { return call("tools/call", `{"name":"mesh_dm","arguments":`+args+`}`) }
	for _, c := range [][2]string{
		{`{"jsonrpc":`, "-32700"},
		{`[]`, "-32600"},
		{`{"id":7,"method":"tools/list"}`, "-32600"},
		{call("nope", "{}"), "no method"},
		{call("nope", "{}"), "-32601"},
		{call("inbox/read", `{"bugdet":1}`), `unknown key \"bugdet\"`},
		{call("inbox/read", `{"budget":1999}`), "from 2000 to"},
		{call("inbox/read", `[1]`), "must be a JSON object"},
		{call("inbox/ack", `{"ids":"x"}`), "-32602"},
		{call("tools/call", `{"name":"nope"}`), "no tool"},
		{dm(`{"to":"alice","text":5}`), "must be a string"},
		{dm(`{"to":"a.b>","text":"x"}`), "not a valid agent name"},
		{dm(`{"to":"alice","text":""}`), "empty"},
		{dm(`{"to":"alice","text":"` + "\xff" + `"}`), `UTF-8"},"id":7`},
		{dm(`{"to":"alice","text":"\ud800"}`), "not valid UTF-8"},
		{dm(`{"to":"alice","text":"` + strings.Repeat("x", message.MaxText+1) + `"}`), "256 KiB"},
		{dm(strings.Repeat("[", 65) + strings.Repeat("]", 65)), "limit of 64"},
		{strings.Repeat("x", protocol.MaxLine+1), "32 MiB"},
		{"\ufeff\r\n\r\n" + call("inbox/read", "{}") + "\r", waiting},
	} {
		mt.Must(t, lines.Send([]byte(c[0])))
		answer, err := lines.Recv()
		mt.Must(t, err)
		mt.Contains(t, string(answer), c[1])
	}
	mt.Equal(t, message.IDs(alice.Drain()), nil)
}

func TestStdioAnswersAllThatCameBeforeItsEnd(t *testing.T) {
	m, alice, _ := pair(t)
	var input strings.Builder
	for i := range 600 {
		fmt.Fprintf(&input, `{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"mesh_dm","arguments":{"to":"alice","text":"x"}}}`+"\n", i)
	}
	input.WriteString(`{"jsonrpc":"2.0","id":"poll","method":"inbox/read","params":{"waitMs":600000}}`)
	cmd := m.Command("sidecar", "--stdio", "--as", "carol")
	cmd.Stdin = strings.NewReader(input.String())
	out, err := cmd.Output()
	mt.Must(t, err)
	mt.Equal(t, []int{strings.Count(string(out), "\n"), strings.Count(string(out), `"isError":false`), len(alice.Drain())}, []int{601, 600, 600})
}

func TestFirstCommandsTogetherKeepEachOthersRoles(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	roles := [][]string{{"--role", "a"}, nil, {"--role", "b"}, nil}
	flood(t, 5*len(roles), func(i int) (string, error) {
		return "", m.Command(append([]string{"status", "--as", fmt.Sprint("n", i/len(roles))}, roles[i%len(roles)]...)...).Run()
	})
	for i := range 5 {
		mt.Contains(t, m.Run("status", "--as", fmt.Sprint("n", i)), "Roles: a, b")
	}
}
