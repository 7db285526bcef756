package doctor_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/meshmail/meshmail/cmd/internal/doctor"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// machine is a home, and a user's folder that is also all of PATH.
type machine struct {
	*mt.Mesh
	user string
}

func newMachine(t *testing.T) machine {
	t.Parallel()
	p := machine{mt.New(t), t.TempDir()}
	p.More = []string{"HOME=" + p.user, "PATH=" + p.user}
	p.Dir = t.TempDir()
	mt.Must(t, os.Symlink(mt.Binary(t), filepath.Join(p.user, "meshmail")))
	return p
}

func (p machine) write(path, text string) {
	path = filepath.Join(p.user, path)
	mt.Must(p.T, os.MkdirAll(filepath.Dir(path), 0o700))
	mt.Must(p.T, os.WriteFile(path, []byte(text), 0o700))
}

// finds returns the command for the finding that says something, and checks the exit status.
func (p machine) finds(level doctor.Level, says string, flags ...string) (mend string) {
	p.T.Helper()
	out, failed := p.Command(append([]string{"doctor", "--json", "--least-free", "1"}, flags...)...).Output()
	var report struct{ Findings []doctor.Finding }
	mt.Must(p.T, json.Unmarshal(out, &report))
	for _, f := range report.Findings {
		if f.Level == level && strings.Contains(f.Text, says) && (failed != nil) == (level == doctor.Problem) && (f.Mend == "") == (level == doctor.OK) {
			return f.Mend
		}
	}
	p.T.Fatalf("no %s says %q (%v):\n%s", level, says, failed, out)
	return ""
}

// mends runs a finding's command.
func (p machine) mends(says string, flags ...string) {
	p.T.Helper()
	cmd := exec.CommandContext(p.T.Context(), "/bin/sh", "-c", p.finds(doctor.Problem, says, flags...))
	cmd.Env = append(p.Env(), "PATH="+p.user+":/bin")
	if out, err := cmd.CombinedOutput(); err != nil {
		p.T.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	p.finds(doctor.OK, "MiB is free", flags...)
}

func TestItCreatesAndStartsNothing(t *testing.T) {
	p := newMachine(t)
	p.finds(doctor.Note, "has not been used")
	p.finds(doctor.Note, "no agent CLI")
	if _, err := os.Stat(string(p.Home)); err == nil {
		t.Fatal("it made the home")
	}
	p.Run("status")
	for range 2 {
		p.finds(doctor.Note, "does not know space other", "--space", "other")
	}
	address, _ := p.Broker().Running()
	mt.Must(t, syscall.Kill(address.PID, syscall.SIGKILL))
	mt.Eventually(t, "the broker is gone", func() bool { _, up := p.Broker().Running(); return !up })
	for range 2 {
		p.finds(doctor.Note, "it is not running")
	}
}

func TestBrokerDiskAndKeys(t *testing.T) {
	p := newMachine(t)
	p.Run("status")
	p.finds(doctor.OK, "takes this home's keys")
	p.finds(doctor.Problem, "make room", "--least-free", "4000000000")
	p.Run("down")
	p.mends("it is stopped")
	address, _ := p.Broker().Running()
	mt.Must(t, syscall.Kill(address.PID, syscall.SIGSTOP))
	p.finds(doctor.Problem, "unreachable")
	mt.Must(t, syscall.Kill(address.PID, syscall.SIGCONT))
	mt.Must(t, os.Chmod(p.Home.Path("keys"), 0o755))
	p.mends("other users have access")
	root := p.Home.Path("keys", "root.key")
	mt.Must(t, os.Truncate(root, 10))
	p.finds(doctor.Problem, "damaged")
	mt.Must(t, os.Remove(root))
	out, _ := p.Command("status").CombinedOutput()
	mt.Contains(t, string(out), "opens only with its keys")
	p.finds(doctor.Problem, "the keys are gone")
	mt.Must(t, os.WriteFile(p.Home.Path("format"), []byte("2"), 0o600))
	p.finds(doctor.Problem, "upgrade")
}

func TestInvitation(t *testing.T) {
	p, theirs := newMachine(t), mt.New(t)
	creds := filepath.Join(p.user, "creds")
	theirs.Run("up", "--listen", fmt.Sprint("127.0.0.1:", mt.FreePort(t)))
	theirs.Run("invite", "bob", "-o", creds, "--role", "r", "--post", "")
	mt.Must(t, os.Chmod(creds, 0o644))
	p.mends("other users have access", "--creds", creds)
	p.write("opencode", "")
	p.Run("connect", "opencode", "--creds", creds)
	p.finds(doctor.OK, "its tools are registered")
	theirs.Run("revoke", "bob")
	p.finds(doctor.Problem, "revoked", "--creds", creds)
	mt.Contains(t, p.finds(doctor.Problem, "revoked"), "invite bob --space test --output bob-new.creds --role r --post ''")
	theirs.Run("down")
	p.finds(doctor.Problem, "cannot be reached", "--creds", creds)
	mt.Must(t, os.Truncate(creds, 100))
	p.finds(doctor.Problem, "not a whole invitation", "--creds", creds)
}

func TestStalledMailAndRequests(t *testing.T) {
	p := newMachine(t)
	alice, bob := p.Start("alice"), p.Start("bob", "--role", "r")
	p.Run("status", "--as", "gone", "--role", "idle")
	alice.DM("bob", "x")
	alice.DM("gone", "x")
	alice.Ask("idle", "x")
	p.finds(doctor.OK, "nothing has waited")
	p.finds(doctor.Problem, "nothing will wake it", "--stalled", "0s")
	mt.Contains(t, p.finds(doctor.Problem, "gone has 1 unread", "--stalled", "0s"), "forget gone")
	mt.Contains(t, p.finds(doctor.Problem, "no holder is online", "--stalled", "0s"), "worker --role idle")
	mt.Must(t, bob.Process.Cmd.Process.Signal(syscall.SIGSTOP))
	p.mends("bob is connected and does not answer")
	bob.Drain()
	alice.Ask("r", "x")
	bob.Bury()
	p.finds(doctor.Problem, "1 dead letter")
	bob.Call("mesh_status", client.Args{"status": "paused", "activity": "not logged in"}, nil)
	p.finds(doctor.Problem, "not logged in")
}

func TestHosts(t *testing.T) {
	p := newMachine(t)
	program := filepath.Join(p.user, "meshmail")
	args := fmt.Sprintf(`["mcp", "--home", %q, "--role=r"]`, p.Home)
	server := fmt.Sprintf("\ufeff"+`{"mcpServers": {"meshmail": {"command": %q, "args": %s}}}`, program, args)
	// Each host: its server's entry, and the file that holds its waker.
	for host, files := range map[string][3]string{
		"claude":   {".claude.json", server, ".claude/settings.json"},
		"codex":    {".codex/config.toml", fmt.Sprintf("[mcp_servers.meshmail]\r\ncommand = %q\r\nargs = %s\r\n", program, args), ".codex/hooks.json"},
		"gemini":   {".gemini/settings.json", strings.TrimPrefix(server, "\ufeff")},
		"opencode": {".config/opencode/opencode.json", "{}", ".config/opencode/plugin/meshmail.ts"},
		"hermes":   {".hermes/config.yaml", "plugins: {enabled: [meshmail]}", ".hermes/plugins/meshmail/adapter.py"},
	} {
		p.write(host, "#!/bin/sh\n")
		mt.Contains(t, p.finds(doctor.Note, "installed, and not connected"), "connect "+host)
		p.write(files[0], files[1])
		if p.Run("connect", host, "--role", "r"); files[2] == "" {
			p.write(files[0], files[1])
		} else {
			mt.Must(t, os.Remove(filepath.Join(p.user, files[2])))
		}
		mt.Contains(t, p.finds(doctor.Problem, "missing or out of date"), "connect "+host, " --role=r")
		if host == "codex" {
			p.Run("connect", host, "--role", "r")
			p.trustCodexHooks()
			continue
		}
		p.mends("missing or out of date")
	}
	p.finds(doctor.OK, "claude, codex")
	p.finds(doctor.Problem, "not in this mesh", "--home", filepath.Join(p.user, "other"))
	settings, err := os.ReadFile(filepath.Join(p.user, ".claude/settings.json"))
	mt.Must(t, err)
	p.write(".claude/settings.json", `{"disableAllHooks": true,`+string(settings[1:]))
	p.finds(doctor.Problem, "disableAllHooks")
	for says, text := range map[string]string{"tools are not registered": "{}", "cannot be read": "{", "which is gone": strings.Replace(server, program, "/moved", 1)} {
		p.write(".claude.json", text)
		p.finds(doctor.Problem, says)
	}
}

func TestConnectedHostThatIsNotInstalled(t *testing.T) {
	p := newMachine(t)
	p.write("opencode", "")
	p.Run("connect", "opencode")
	mt.Must(t, os.Remove(filepath.Join(p.user, "opencode")))
	mt.Contains(t, p.finds(doctor.Note, "is not on PATH"), "disconnect opencode")
}

func TestLoopGuard(t *testing.T) {
	p := newMachine(t)
	alice, bob := p.Start("alice"), p.Start("bob")
	wakes, err := bob.C.Subscribe(t.Context())
	mt.Must(t, err)
	for alice.DM("bob", "x"); !strings.Contains((<-wakes).Text, "Loop guard"); alice.DM("bob", "x") {
		bob.Drain()
	}
	p.finds(doctor.Problem, "the loop guard is delaying", "--stalled", "0s")
}

func TestClusterNodeThatIsDown(t *testing.T) {
	p := newMachine(t)
	cluster := p.StartCluster()
	p.Run("status")
	p.finds(doctor.OK, "takes this home's keys")
	cluster.Kill(1)
	mt.Contains(t, p.finds(doctor.Problem, p.Keys().Network.Servers[1]+" cannot be reached"), "--node")
}
