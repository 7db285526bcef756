package broker_test

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// leaderOf returns the node that leads a stream, or "" if none says so in time.
func leaderOf(t *testing.T, op *admin.Operator, stream string, within time.Duration) string {
	ctx, cancel := context.WithTimeout(t.Context(), within)
	defer cancel()
	s, err := op.Store.JetStream().Stream(ctx, stream)
	if err != nil {
		return ""
	}
	return s.CachedInfo().Cluster.Leader
}

// leadAll makes the first node the leader of every stream.
func leadAll(t *testing.T, c *mt.Cluster, op *admin.Operator) (node string, streams []string) {
	c.AwaitReplicas()
	all, err := op.Store.Streams(t.Context(), "")
	mt.Must(t, err)
	node = filepath.Base(c.Nodes[0])
	request := fmt.Appendf(nil, `{"placement":{"preferred":%q}}`, node)
	for _, s := range all {
		streams = append(streams, s.Config.Name)
		mt.Eventually(t, node+" leads "+s.Config.Name, func() bool {
			leader := leaderOf(t, op, s.Config.Name, 2*time.Second)
			if leader != node && leader != "" {
				_, _ = op.Store.JetStream().Conn().Request("$JS.API.STREAM.LEADER.STEPDOWN."+s.Config.Name, request, time.Second) // the next round asks again
			}
			return leader == node
		})
	}
	return node, streams
}

func TestStoppedNodeHandsOverFirstAndNoSendFails(t *testing.T) {
	t.Parallel()
	c := mt.NewCluster(t)
	ann, bob, op := c.Start("ann"), c.Start("bob"), c.Operator()
	var sent []string
	var moved sync.Map
	// A busy machine can outlast the second that a node waits, so the node may be stopped more than once.
	mt.Eventually(t, "a client of the stopping node sees a new leader of every stream", func() bool {
		node, streams := leadAll(t, c, op)
		nc := op.Store.JetStream().Conn()
		mt.Eventually(t, "the operator is a client of "+node, func() bool {
			name := nc.ConnectedServerName()
			if name != node && name != "" {
				mt.Must(t, nc.ForceReconnect())
			}
			return name == node
		})
		var stopping errgroup.Group
		var stopped atomic.Bool
		stopping.Go(func() error {
			defer stopped.Store(true)
			return c.Command("down", "--node", c.Nodes[0]).Run()
		})
		for _, stream := range streams {
			stopping.Go(func() error {
				for ; !stopped.Load(); time.Sleep(20 * time.Millisecond) {
					if leader := leaderOf(t, op, stream, 300*time.Millisecond); leader != "" && leader != node && nc.ConnectedServerName() == node {
						moved.Store(stream, true)
						break
					}
				}
				return nil
			})
		}
		var longest time.Duration
		for !stopped.Load() {
			began := time.Now()
			sent = append(sent, ann.DM("bob", "while it stops"))
			longest = max(longest, time.Since(began))
		}
		mt.Must(t, stopping.Wait())
		handedOver := !slices.ContainsFunc(streams, func(stream string) bool {
			_, seen := moved.Load(stream)
			return !seen
		})
		if t.Logf("the longest send took %s", longest); !handedOver {
			c.Restart(0)
		}
		return handedOver
	})
	sent = append(sent, ann.DM("bob", "afterwards"))
	var read []string
	mt.Eventually(t, "all the mail is read", func() bool {
		read = append(read, message.IDs(bob.Drain())...)
		return len(read) >= len(sent)
	})
	mt.Equal(t, read, sent)
}

// Every call is made once, right after the loss, so each must wait for the election by itself.
func TestOneCallOutlastsTheLossOfItsLeader(t *testing.T) {
	t.Parallel()
	c, ctx := mt.NewCluster(t), t.Context()
	ann, bob, holder := c.Start("ann", "--join", "news"), c.Start("bob"), c.Start("holder", "--role", "work")
	model := c.StartMCP("any", "--as", "model")
	c.Run("status", "--as", "script")
	ann.DM("bob", "to confirm")
	toConfirm, toRead, request := bob.Next().ID, ann.DM("bob", "to read"), ann.Ask("work", "claimed before the loss")
	mt.Equal(t, []string{holder.Next().ID}, []string{request})
	file := ann.Send("artifact_put", client.Args{"text": "stored before the loss"})
	leadAll(t, c, c.Operator())

	c.Kill(0)
	var calls sync.WaitGroup
	once := func(what string, call func() (any, error), want string) {
		calls.Go(func() {
			if got, err := call(); err != nil || !strings.Contains(fmt.Sprintf("%s", got), want) {
				t.Errorf("%s gave %s, %v", what, got, err)
			}
		})
	}
	tool := func(a *mt.Agent, name string, args client.Args, want string) {
		once(name, func() (any, error) {
			result, err := a.C.Call(ctx, name, args)
			return result.Text, err
		}, want)
	}
	tool(ann, "mesh_dm", client.Args{"to": "holder", "text": "by JSON-RPC"}, "")
	tool(ann, "mesh_send", client.Args{"channel": "news", "text": "a post"}, "")
	tool(ann, "mesh_anycast", client.Args{"role": "work", "text": "a request"}, "")
	tool(ann, "artifact_put", client.Args{"text": "an artifact"}, "")
	tool(ann, "mesh_roster", nil, "holder")
	tool(bob, "artifact_retrieve", client.Args{"id": file}, "stored before the loss")
	tool(holder, "mesh_reply", client.Args{"id": request, "text": "done"}, "")
	once("a confirmation", func() (any, error) { return bob.C.Ack(ctx, toConfirm) }, toConfirm)
	once("a read", func() (any, error) {
		answer, err := bob.C.Read(ctx, protocol.Read{WaitMs: mt.Patience.Milliseconds()})
		return answer.Text, err
	}, toRead)
	once("meshmail dm", func() (any, error) { return c.Command("dm", "holder", "by command", "--as", "script").CombinedOutput() }, "")
	answer := model.Call("mesh_dm", client.Args{"to": "holder", "text": "by MCP"})
	calls.Wait()

	var texts []string
	mt.Eventually(t, "the holder has what was sent; MCP said: "+answer, func() bool {
		texts = append(texts, mt.Texts(holder.Drain())...)
		return len(texts) >= 4
	})
	slices.Sort(texts)
	mt.Equal(t, texts, []string{"a request", "by JSON-RPC", "by MCP", "by command"})
}
