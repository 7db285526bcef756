//go:build faults && linux

package faulttest

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/meshmail/meshmail/mesh/admin"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// node is one broker of the cluster.
type node struct {
	*machine
	home    *mt.Mesh
	disk    disk
	dir     string
	cmd     *exec.Cmd
	started time.Time
}

func (n *node) start() {
	n.cmd = n.command(n.home, "up", "--foreground", "--node", n.dir)
	mt.Must(n.t, n.cmd.Start())
	n.started = time.Now()
	mt.Eventually(n.t, n.name+" listens", func() bool {
		conn, err := new(net.Dialer).DialContext(n.t.Context(), "tcp", n.addr+":4222")
		return err == nil && conn.Close() == nil
	})
}

func (n *node) stop(signal syscall.Signal) {
	if n.cmd.ProcessState != nil {
		return
	}
	_ = n.cmd.Process.Signal(signal)
	stuck := time.AfterFunc(mt.Patience, func() { _ = n.cmd.Process.Signal(syscall.SIGQUIT) })
	defer stuck.Stop()
	if err := n.cmd.Wait(); n.cmd.ProcessState.ExitCode() > 0 {
		n.t.Errorf("%s ended with %v", n.name, err)
	}
}

// cluster is three nodes, and the home that administers them.
type cluster struct {
	*mt.Mesh
	nodes    []*node
	operator *admin.Operator
}

func newCluster(t *testing.T) *cluster {
	c, dir := &cluster{Mesh: mt.New(t)}, t.TempDir()
	args := []string{"cluster", "init", "--out", dir}
	for i := 1; i <= 3; i++ {
		name := fmt.Sprint("node-", i)
		n := &node{machine: newMachine(t, name, i), home: c.Mesh, disk: newDisk(t)}
		n.dir = filepath.Join(string(n.disk), name)
		c.nodes, args = append(c.nodes, n), append(args, n.addr+":4222")
	}
	c.Run(args...)
	for _, n := range c.nodes {
		copyAll(t, filepath.Join(dir, n.name), n.dir)
		n.start()
		t.Cleanup(func() { n.stop(syscall.SIGKILL) })
	}
	c.operator = c.Operator()
	return c
}

func (c *cluster) machines() (all []*machine) {
	for _, n := range c.nodes {
		all = append(all, n.machine)
	}
	return all
}

// whole waits until every one of streams has a leader and two replicas in step, and returns the first one's leader.
func (c *cluster) whole(streams ...string) (leader *node) {
	for _, name := range streams {
		mt.Eventually(c.T, name+" has all its replicas", func() bool {
			ctx, cancel := context.WithTimeout(c.T.Context(), 500*time.Millisecond)
			defer cancel()
			stream, err := c.operator.Store.JetStream().Stream(ctx, name)
			if err != nil {
				return false
			}
			group, inStep := stream.CachedInfo().Cluster, 0
			for _, replica := range group.Replicas {
				// Under load a replica is seldom level, but it was heard from just now.
				// What it said before it was last started does not count.
				heard := slices.ContainsFunc(c.nodes, func(n *node) bool {
					return n.name == replica.Name && replica.Active < min(1500*time.Millisecond, time.Since(n.started))
				})
				if !replica.Offline && replica.Active > 0 && heard && replica.Lag < 10 {
					inStep++
				}
			}
			for _, n := range c.nodes {
				if name == streams[0] && n.name == group.Leader {
					leader = n
				}
			}
			return group.Leader != "" && inStep == 2
		})
	}
	return leader
}
