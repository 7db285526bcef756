package mesh_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/message"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// staying starts a command with its input open, and returns a check that it ends as revoked.
func staying(m *mt.Mesh, args ...string) (cmd *exec.Cmd, endsRevoked func()) {
	var complaint bytes.Buffer
	cmd = m.Command(args...)
	cmd.Stderr = &complaint
	in, err := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	mt.Must(m.T, errors.Join(err, outErr, cmd.Start()))
	m.T.Cleanup(func() { _ = cmd.Process.Kill() })
	_, err = fmt.Fprintln(in, `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"x","version":"1"}}}`)
	mt.Must(m.T, err)
	// It counts as online before its start is over, and a refusal then would only fail the start.
	_, err = bufio.NewReader(out).ReadString('\n')
	mt.Must(m.T, err)
	return cmd, func() {
		m.T.Helper()
		defer time.AfterFunc(mt.Patience, func() { _ = cmd.Process.Kill() }).Stop()
		mt.Contains(m.T, fmt.Sprint(cmd.Wait(), complaint.String()), "exit status 1", "revoked", "new invitation")
	}
}

func awaitOnline(m *mt.Mesh, name string) {
	op := m.Operator()
	mt.Eventually(m.T, name+" is online", func() bool { return errors.Is(op.As(name).Directory.CheckName(m.T.Context()), message.Conflict) })
}

func TestRevokedProcessEndsAndFreesItsName(t *testing.T) {
	t.Parallel()
	m, away := shared(t), mt.New(t)
	for _, command := range []string{"sidecar", "mcp"} {
		_, endsRevoked := staying(away, command, "--creds", invite(m, "eve"))
		awaitOnline(m, "eve")
		kept := strings.TrimSpace(m.Run("dm", "eve", "kept for "+command))
		m.Run("revoke", "eve")
		endsRevoked()
		if out := away.Run("inbox", "--ack", "--creds", invite(m, "eve")); !strings.Contains(out, "kept for "+command) {
			t.Fatalf("after %s, the new invitation reads %s", kept, out)
		}
	}
}

func TestSidecarRevokedWhileAwayEnds(t *testing.T) {
	t.Parallel()
	m := shared(t)
	cmd, endsRevoked := staying(mt.New(t), "sidecar", "--creds", invite(m, "eve"))
	awaitOnline(m, "eve")
	mt.Must(t, cmd.Process.Signal(syscall.SIGSTOP))
	m.Run("down")
	m.Run("revoke", "eve")
	mt.Must(t, cmd.Process.Signal(syscall.SIGCONT))
	endsRevoked()
}

func TestPassingRefusalEndsNoSidecar(t *testing.T) {
	t.Parallel()
	m := shared(t)
	bob := mt.New(t).Start("bob", "--creds", invite(m, "bob"))
	m.Run("down")
	// Without the list of spaces, the broker cannot mend the loss of their accounts.
	mt.Must(t, errors.Join(os.RemoveAll(m.Home.Path("broker", "accounts")), os.Rename(m.Home.Path("spaces"), m.Home.Path("aside"))))
	m.Run("up")
	mt.Eventually(t, "bob is refused", func() bool {
		_, err := bob.C.Call(t.Context(), "mesh_roster", nil)
		return errors.Is(err, message.Unreachable) && strings.Contains(err.Error(), "for now it refuses")
	})
	m.Run("down")
	mt.Must(t, os.Rename(m.Home.Path("aside"), m.Home.Path("spaces")))
	m.Run("dm", "bob", "the space is back")
	mt.Equal(t, []string{bob.Next().Text}, []string{"the space is back"})
}

func TestLostAccountsAreBackAtTheStart(t *testing.T) {
	t.Parallel()
	m := shared(t)
	bob, eve := invite(m, "bob"), invite(m, "eve")
	m.Run("dm", "bob", "kept")
	m.Run("revoke", "eve")
	m.Run("down")
	mt.Must(t, os.RemoveAll(m.Home.Path("broker", "accounts")))
	m.Run("up")
	away := mt.New(t)
	mt.Contains(t, away.Run("inbox", "--creds", bob), "kept")
	out, _ := away.Command("inbox", "--creds", eve).CombinedOutput()
	mt.Contains(t, string(out), "refused the credential of eve")
}

func TestRevocationReachesEveryNode(t *testing.T) {
	t.Parallel()
	c := mt.NewCluster(t)
	paths := []string{invite(c.Mesh, "eve"), invite(c.Mesh, "mal")}
	// An earlier revocation was made while the clock ran a day ahead.
	mt.Must(t, os.WriteFile(c.Home.Path("keys", mt.Space+".issued"), fmt.Append(nil, time.Now().Unix()+86400), 0o600))
	c.Run("revoke", "eve")
	c.Kill(2)
	c.Run("revoke", "mal")
	c.Run("up", "--node", c.Nodes[2])
	t.Cleanup(func() { c.Run("down", "--node", c.Nodes[2]) })
	for _, path := range paths {
		inv, err := admin.ReadInvitation(path)
		mt.Must(t, err)
		for _, server := range inv.Servers {
			var only nats.Option = func(o *nats.Options) error { o.Url, o.Servers = "", []string{server}; return nil }
			mt.Eventually(t, server+" refuses "+inv.Agents[0].Agent, func() bool {
				_, _, err := dial(t, path, nats.UserCredentials(path), only)
				return errors.Is(err, nats.ErrAuthorization)
			})
		}
	}
}
