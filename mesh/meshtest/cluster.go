package meshtest

import (
	"context"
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
	kills []func()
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
	return m.clusterOf(Binary(m.T), "up", "--foreground", "--node", ".")
}

// NewClusterOf is NewCluster with the command that runs a node from its folder.
func NewClusterOf(t testing.TB, command ...string) *Cluster { return New(t).clusterOf(command...) }

func (m *Mesh) clusterOf(command ...string) *Cluster {
	t := m.T
	c, dir := &Cluster{Mesh: m}, t.TempDir()
	args := []string{"cluster", "init", "--out", dir}
	for i := range 3 {
		args = append(args, fmt.Sprintf("127.0.0.1:%d:%d", FreePort(t), FreePort(t)))
		c.Nodes = append(c.Nodes, filepath.Join(dir, fmt.Sprint("node-", i+1)))
	}
	c.Run(args...)
	for _, folder := range c.Nodes {
		node := exec.CommandContext(context.Background(), command[0], command[1:]...)
		node.Dir, node.Env = folder, c.Env()
		Must(t, node.Start())
		kill := func() { _ = node.Process.Kill(); _ = node.Wait() }
		c.kills = append(c.kills, kill)
		t.Cleanup(kill)
	}
	for _, server := range c.Keys().Network.Servers {
		Eventually(t, "a node listens", func() bool {
			conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", server)
			return err == nil && conn.Close() == nil
		})
	}
	return c
}
