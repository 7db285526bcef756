package broker_test

import (
	"net"
	"os/exec"
	"strings"
	"testing"

	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestLimitOnOpenFilesIsNamed(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	up := exec.CommandContext(t.Context(), "sh", "-c", `ulimit -n 256 && exec "$0" up`, mt.Binary(t))
	up.Env = m.Env()
	mt.Must(t, up.Run())
	m.Run("status", "--as", "ann")
	address, _ := m.Broker().Running()
	var conns []net.Conn
	hangUp := func() {
		for _, conn := range conns {
			_ = conn.Close()
		}
	}
	defer hangUp()
	// The broker drops a silent connection after a while, so more keep coming.
	mt.Eventually(t, "a command names the limit", func() bool {
		for range 100 {
			conn, err := address.Dial()
			mt.Must(t, err)
			conns = append(conns, conn)
		}
		out, _ := m.Command("status", "--as", "ann").CombinedOutput()
		return strings.Contains(string(out), "limit of 256 open files")
	})
	hangUp()
	mt.Eventually(t, "commands work again", func() bool { return m.Command("status", "--as", "ann").Run() == nil })
}
