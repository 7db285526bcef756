package broker_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/meshmail/meshmail/mesh/broker"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// startNode runs a node again after the cluster's own process has been killed.
func startNode(t *testing.T, c *mt.Cluster, node int) {
	cmd := c.Command("up", "--foreground", "--node", c.Nodes[node])
	cmd.Stderr = t.Output()
	mt.Must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
}

// holds reports whether a node has every one of texts in bob's mailbox.
func holds(node string, texts []string) bool {
	blocks, _ := filepath.Glob(filepath.Join(node, "data", "jetstream", "*", "streams", "MAIL_bob", "msgs", "*.blk"))
	var all []byte
	for _, block := range blocks {
		data, _ := os.ReadFile(block)
		all = append(all, data...)
	}
	for _, text := range texts {
		if !bytes.Contains(all, []byte(text)) {
			return false
		}
	}
	return true
}

func clusterWithMail(t *testing.T) (c *mt.Cluster, texts []string) {
	c = mt.NewCluster(t)
	c.Run("status", "--as", "bob")
	for i := range 5 {
		texts = append(texts, fmt.Sprint("old-", i))
		c.Run("dm", "bob", texts[i], "--as", "ann")
	}
	for _, node := range c.Nodes {
		mt.Eventually(t, "each node has the mail", func() bool { return holds(node, texts) })
	}
	return c, texts
}

func TestDamagedNodeTakesItsStreamsFromItsPeers(t *testing.T) {
	t.Parallel()
	c, texts := clusterWithMail(t)
	overwrite := func(node int) {
		block := firstBlock(streamIn(t, filepath.Join(c.Nodes[node], "data"), "MAIL_bob"))
		edit(t, block, func(b []byte) []byte { return bytes.Replace(b, []byte("old-2"), []byte("XXXXX"), 1) })
	}
	putBack := func(node int) {
		older := filepath.Join(t.TempDir(), "older")
		copyFolder(t, c.Nodes[node], older)
		copyFolder(t, older, c.Nodes[node])
	}
	for node, damage := range []func(){
		func() { c.Kill(0); overwrite(0); startNode(t, c, 0) },
		func() { overwrite(1) },
		func() { c.Kill(2); putBack(2); startNode(t, c, 2) },
	} {
		damage()
		mt.Eventually(t, "the node has the mail again", func() bool {
			aside, _ := filepath.Glob(filepath.Join(broker.Local{Dir: c.Nodes[node]}.DamagedDir(), "*", "jetstream"))
			return len(aside) == 1 && holds(c.Nodes[node], texts)
		})
		texts = append(texts, fmt.Sprint("new-", node))
		mt.Eventually(t, "a send works", func() bool {
			return c.Command("dm", "bob", texts[len(texts)-1], "--key", fmt.Sprint(node), "--as", "ann").Run() == nil
		})
	}
	mt.Equal(t, mt.Texts(c.Start("bob").Drain()), texts)
}

func TestClusterMovedAsAWholeKeepsItsMail(t *testing.T) {
	t.Parallel()
	c, texts := clusterWithMail(t)
	for node := range c.Nodes {
		c.Kill(node)
	}
	for node, folder := range c.Nodes {
		c.Nodes[node] = filepath.Join(t.TempDir(), "moved")
		copyFolder(t, folder, c.Nodes[node])
		startNode(t, c, node)
	}
	mt.Eventually(t, "the cluster answers", func() bool { return c.Command("dm", "bob", "new", "--key", "k", "--as", "ann").Run() == nil })
	mt.Equal(t, mt.Texts(c.Start("bob").Drain()), append(texts, "new"))
}
