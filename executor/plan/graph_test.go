package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// graph loads a plan whose nodes are each written "id: need, need". A node whose id starts with "out" holds the deliverable.
func graph(t *testing.T, nodes ...string) *Plan {
	t.Helper()
	text := "nodes:\n"
	for _, node := range nodes {
		id, needs, _ := strings.Cut(node, ":")
		content := "text"
		if strings.HasPrefix(id, "out") {
			content = "{$deliverable: true}"
		}
		text += fmt.Sprintf("- {id: %s, needs: [%s], tool: fs.write, input: {file: f, content: %s}}\n", id, needs, content)
	}
	p, err := Load(t.Context(), []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func wantIDs(t *testing.T, nodes []*Node, want ...string) {
	t.Helper()
	if got := IDs(nodes); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestNodesFollowTheirNeedsAndAreOtherwiseAsWritten(t *testing.T) {
	p := graph(t, "z", "last: b, A, b", "a", "b: a", "y")
	wantIDs(t, p.Nodes, "z", "a", "b", "last", "y")
	wantIDs(t, p.Nodes[3].Needs, "b", "a")
}

func TestDeliverableLeavesOutItsHoldersAndWhatFollowsThem(t *testing.T) {
	wantIDs(t, graph(t, "a", "out: a", "check: out", "publish: check", "b").Sources(), "a", "b")
}

func TestEachNodeStartsAsSoonAsWhatItWaitsForHasEnded(t *testing.T) {
	p := graph(t, "a", "b", "c: a, b", "d: c", "out")
	synctest.Test(t, func(t *testing.T) {
		var started sync.Map
		begin := time.Now()
		p.Run(func(n *Node, _ []*Node) error {
			started.Store(n.ID, time.Since(begin))
			time.Sleep(time.Second)
			return nil
		})
		for id, want := range map[string]time.Duration{"a": 0, "b": 0, "c": time.Second, "d": 2 * time.Second, "out": 3 * time.Second} {
			if got, _ := started.Load(id); got != want {
				t.Errorf("%s started after %v, want %v", id, got, want)
			}
		}
	})
}

func TestFailureSkipsOnlyTheNodesThatWaitForIt(t *testing.T) {
	broken := errors.New("broken")
	p := graph(t, "a", "b: a", "c: b", "other", "out")
	outcomes := p.Run(func(n *Node, _ []*Node) error {
		if n.ID == "a" {
			return broken
		}
		return nil
	})
	for i, want := range []error{broken, ErrSkipped, ErrSkipped, nil, ErrSkipped} {
		if n := p.Nodes[i]; !errors.Is(outcomes[n], want) {
			t.Errorf("%s: got %v, want %v", n.ID, outcomes[n], want)
		}
	}
}
