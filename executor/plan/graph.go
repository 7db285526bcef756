package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// link joins nodes to those that they need, and returns them in graph order.
func (p *parser) link(nodes []*Node) []*Node {
	byID := make(map[string]*Node, len(nodes))
	for _, n := range nodes {
		if first := byID[n.ID]; first != nil {
			p.fault(n.line, "the id %s is already used on line %d", n.ID, first.line)
		}
		byID[n.ID] = n
	}
	for _, n := range nodes {
		needed := map[string]bool{}
		for _, need := range n.needs {
			if byID[need.text] == nil {
				p.fault(need.line, "node %s needs %s, and there is no such node", n.ID, need.text)
			} else if !needed[need.text] {
				n.Needs = append(n.Needs, byID[need.text])
			}
			needed[need.text] = true
		}
		for _, ref := range n.refers {
			if !needed[ref.text] {
				p.fault(ref.line, "node %s refers to %s, which is not among its needs", n.ID, ref.text)
			}
		}
	}
	var order, path []*Node
	placed := map[*Node]bool{} // false while it is on the path
	var visit func(*Node)
	visit = func(n *Node) {
		if done, seen := placed[n]; seen {
			if !done {
				p.fault(n.line, "nodes need each other in a cycle: %.300s → %s", strings.Join(IDs(path[slices.Index(path, n):]), " → "), n.ID)
			}
			return
		}
		placed[n], path = false, append(path, n)
		for _, need := range n.Needs {
			visit(need)
		}
		placed[n], path, order = true, path[:len(path)-1], append(order, n)
	}
	for _, n := range nodes {
		visit(n)
	}
	return order
}

// IDs returns the ids of nodes.
func IDs(nodes []*Node) (ids []string) {
	for _, n := range nodes {
		ids = append(ids, n.ID)
	}
	return ids
}

// Sources returns the nodes that make up the deliverable: all that neither hold
// it nor come after one that does. Holders wait for them, so the document never
// depends on which node happened to finish first.
func (p *Plan) Sources() (sources []*Node) {
	after := map[*Node]bool{}
	for _, n := range p.Nodes {
		if after[n] = n.Delivers || slices.ContainsFunc(n.Needs, func(need *Node) bool { return after[need] }); !after[n] {
			sources = append(sources, n)
		}
	}
	return sources
}

// ErrSkipped is the outcome of a node that needs one that did not finish.
var ErrSkipped = errors.New("skipped")

// Run calls do on each node once all that it waits for have finished, side by
// side, and returns each node's outcome.
func (p *Plan) Run(do func(n *Node, after []*Node) error) map[*Node]error {
	type state struct {
		ended chan struct{}
		err   error
	}
	states := make(map[*Node]*state, len(p.Nodes))
	for _, n := range p.Nodes {
		states[n] = &state{ended: make(chan struct{})}
	}
	sources := p.Sources()
	for n, s := range states {
		go func() {
			defer close(s.ended)
			after := n.Needs
			if n.Delivers {
				after = slices.Concat(after, sources)
			}
			for _, need := range after {
				if <-states[need].ended; states[need].err != nil {
					s.err = fmt.Errorf("%w, since %s did not finish", ErrSkipped, need.ID)
					return
				}
			}
			s.err = do(n, after)
		}()
	}
	outcomes := make(map[*Node]error, len(states))
	for n, s := range states {
		<-s.ended
		outcomes[n] = s.err
	}
	return outcomes
}
