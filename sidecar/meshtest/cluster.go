package meshtest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"
)

// Cluster is a home that administers three nodes on loopback.
type Cluster struct {
	*Mesh
	// Nodes are the nodes' folders.
	Nodes []string

	command []string
	kills   [3]func()
}

// Kill ends a node at once.
func (c *Cluster) Kill(node int) { c.kills[node]() }

var ports atomic.Int32

// FreePort returns a port that is free now. It lies below those that the
// system hands out by itself, so nothing takes it before it is used.
func FreePort(t testing.TB) int {
	for range 10_000 {
		port := 10_000 + (os.Getpid()*211+int(ports.Add(1)))%20_000
		if l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			Must(t, l.Close())
			return port
		}
	}
	t.Fatal("no port is free")
	return 0
}

// NewCluster starts three nodes of meshmail's own, until the test ends.
func NewCluster(t testing.TB) *Cluster { return New(t).StartCluster() }

// StartCluster is NewCluster for a home that has been in use.
func (m *Mesh) StartCluster() *Cluster {
	return m.clusterOf(m.program(), "up", "--foreground", "--node", ".")
}

// NewClusterOf is NewCluster with the command that runs a node from its folder.
func NewClusterOf(t testing.TB, command ...string) *Cluster { return New(t).clusterOf(command...) }

func (m *Mesh) clusterOf(command ...string) *Cluster {
	t := m.T
	c, dir := &Cluster{Mesh: m, command: command}, t.TempDir()
	args := []string{"cluster", "init", "--out", dir}
	for i := range 3 {
		args = append(args, fmt.Sprintf("127.0.0.1:%d:%d", FreePort(t), FreePort(t)))
		c.Nodes = append(c.Nodes, filepath.Join(dir, fmt.Sprint("node-", i+1)))
	}
	c.Run(args...)
	for node, folder := range c.Nodes {
		c.start(node)
		t.Cleanup(func() {
			c.Kill(node)
			CheckLog(t, filepath.Base(folder), filepath.Join(folder, nodeLog))
		})
	}
	for node := range c.Nodes {
		c.await(node)
	}
	return c
}

const nodeLog = "test.log"

// start runs a node that goes on after a data race, which CheckLog then judges.
func (c *Cluster) start(node int) {
	log, err := os.OpenFile(filepath.Join(c.Nodes[node], nodeLog), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	Must(c.T, err)
	cmd := exec.CommandContext(context.Background(), c.command[0], c.command[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr = c.Nodes[node], append(c.Env(), "GORACE=atexit_sleep_ms=0"), log
	Must(c.T, errors.Join(cmd.Start(), log.Close()))
	c.kills[node] = func() { _ = cmd.Process.Kill(); _ = cmd.Wait() }
}

func (c *Cluster) await(node int) {
	server := c.Keys().Network.Servers[node]
	Eventually(c.T, "a node listens", func() bool {
		conn, err := new(net.Dialer).DialContext(c.T.Context(), "tcp", server)
		return err == nil && conn.Close() == nil
	})
}

// Restart kills a node if it runs, and starts it again.
func (c *Cluster) Restart(node int) {
	c.Kill(node)
	c.start(node)
	c.await(node)
}
