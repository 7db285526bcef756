package directory

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// Pulse is what a running agent says of itself when asked.
type Pulse struct {
	// Status, if set, is newer than the card's.
	Status string `msgpack:"status,omitempty"`
	Unread int    `msgpack:"unread,omitempty"`
	// Oldest is the age of the oldest unread mail.
	Oldest time.Duration `msgpack:"oldest,omitempty"`
	// Wakes says that something will tell the agent of new mail.
	Wakes bool `msgpack:"wakes,omitempty"`
	// Machine is where the agent runs.
	Machine string `msgpack:"machine,omitempty"`
	// Slowed says that the loop guard delays its wakes.
	Slowed bool `msgpack:"slowed,omitempty"`
	// Place, if set, is newer than the card's.
	Place Place `msgpack:"-" added:"place"`
}

// Schema implements wire.Record.
func (Pulse) Schema() wire.Schema { return wire.PulseSchema }

// Place is where an agent works, by its own word.
type Place struct {
	Folder string `json:"folder,omitempty" msgpack:"folder,omitempty"`
	Branch string `json:"branch,omitempty" msgpack:"branch,omitempty"`
}

// Where returns the last place that the agent gave, cut to a length that a roster can show.
func (p Peer) Where() Place {
	const most = 200
	place := p.Place
	if p.Pulse != nil {
		place = cmp.Or(p.Pulse.Place, place)
	}
	return Place{fmt.Sprintf("%.*s", most, place.Folder), fmt.Sprintf("%.*s", most, place.Branch)}
}

// Peer is one agent of the roster.
type Peer struct {
	Name string
	Card
	// Online says that the agent is connected. Pulse is nil unless it also answered.
	Online bool
	Pulse  *Pulse
}

// The longest status and activity, in characters.
const (
	maxStatus   = 32
	maxActivity = 200
)

// NotAnswering is the presence of an agent that is connected but silent.
const NotAnswering = "not answering"

// Presence returns the agent's status, or why it has none. It is the agent's own text.
func (p Peer) Presence() string {
	switch {
	case p.Pulse != nil:
		return fmt.Sprintf("%.*s", maxStatus, cmp.Or(p.Pulse.Status, p.Status, "online"))
	case p.Online:
		return NotAnswering
	}
	return "offline"
}

// pingTimeout is how long the roster waits for an agent that is connected but silent.
const pingTimeout = time.Second

// TakeName stores the agent's roles and place, and reports pulse() to whoever asks for the roster.
// With shared, other machines may use the mesh, and it fails as CheckName does.
func (c *Client) TakeName(ctx context.Context, roles []string, shared bool, pulse func() Pulse) error {
	machine, _ := os.Hostname()
	var sub *store.Subscription
	var refusal error
	// Of two that start together, the one whose write comes second runs this again, and finds the other.
	err := c.UpdateCard(ctx, func(card *Card) {
		if _ = sub.Unsubscribe(); shared {
			if refusal = c.CheckName(ctx); refusal != nil {
				return
			}
		}
		card.Roles, card.Place = roles, pulse().Place
		sub, refusal = c.store.Signals.Handle(wire.Ping(c.store.Agent()), func(m *store.Signal) {
			p := pulse()
			p.Machine = machine
			_ = m.Respond(wire.Encode(p)) // the asker times out
		})
	})
	return cmp.Or(refusal, err)
}

// CheckName fails with message.Conflict if a sidecar runs under the agent's name.
func (c *Client) CheckName(ctx context.Context) error {
	// The broker takes a moment to notice one that was killed.
	peers := []Peer{{Name: c.store.Agent()}}
	for range 3 {
		if err := c.ping(ctx, peers); err != nil || !peers[0].Online {
			return err
		}
		if p := peers[0].Pulse; p != nil {
			return message.Conflict.Errorf("the name %s is held by a sidecar on the machine %s; stop it, or take another name", c.store.Agent(), message.Quote(p.Machine))
		}
	}
	return message.Conflict.Errorf("the name %s is held by a sidecar that does not answer; the broker drops it within half a minute", c.store.Agent())
}

// Roster returns every agent of the space, by name. Nothing is sent while
// nobody asks: heartbeats that all agents watch would grow with the square of their number.
func (c *Client) Roster(ctx context.Context) ([]Peer, error) {
	cards, err := c.Cards(ctx, nil)
	if err != nil {
		return nil, err
	}
	var peers []Peer
	for _, name := range slices.Sorted(maps.Keys(cards)) {
		peers = append(peers, Peer{Name: name, Card: cards[name]})
	}
	return peers, c.ping(ctx, peers)
}

// ping sets Online and Pulse.
func (c *Client) ping(ctx context.Context, peers []Peer) error {
	batch := rand.Text()
	answers := make(chan *store.Signal, len(peers))
	sub, err := c.store.Signals.Listen(wire.Pong(c.store.Agent(), batch, "*"), answers)
	if err != nil {
		return err
	}
	defer func() { _ = sub.Unsubscribe() }()

	// Each agent learns only its own reply subject, so it cannot answer for another.
	asked := make(map[string]*Peer, len(peers))
	for i := range peers {
		peers[i].Online = true
		reply := wire.Pong(c.store.Agent(), batch, rand.Text())
		asked[reply] = &peers[i]
		if err := c.store.Signals.Send(wire.Ping(peers[i].Name), reply, nil); err != nil {
			return err
		}
	}
	for timeout := time.After(pingTimeout); len(asked) > 0; {
		select {
		case m := <-answers:
			if peer := asked[m.Subject]; peer != nil {
				delete(asked, m.Subject)
				peer.Online = len(m.Data) > 0
				if pulse := new(Pulse); wire.Decode(m.Data, pulse) == nil {
					peer.Pulse = pulse
				}
			}
		case <-timeout:
			// Silence says something of an agent only if the broker is still there.
			return c.store.Signals.Flush(ctx)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
