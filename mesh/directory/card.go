package directory

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// Card is an agent's settings, which outlive its process and which its space can read.
type Card struct {
	Roles     []string              `msgpack:"roles,omitempty"`
	Channels  map[string]Membership `msgpack:"channels,omitempty"`
	Attention string                `msgpack:"attention,omitempty"`
	Status    string                `msgpack:"status,omitempty"`
	Activity  string                `msgpack:"activity,omitempty"`
	Spent     *Spent                `msgpack:"spent,omitempty"`
	// Settled, unless zero, is a time in Unix nanoseconds: the agent knows of no ending to any request that it sent later.
	// It outlasts the records of endings, so a holder can still tell which old requests were never ended.
	Settled int64 `msgpack:"-" added:"settled"`
	// Place is where its last sidecar ran.
	Place Place `msgpack:"-" added:"place"`
	// Written is when the broker stored the card.
	Written time.Time `msgpack:"-"`
}

// Schema implements wire.Record.
func (Card) Schema() wire.Schema { return wire.CardSchema }

// Spent is what a worker says that it used on its last UTC day of work.
type Spent = message.Spending

// Muted is the mode of a member who is shown no posts.
const Muted = "muted"

// Membership is an agent's place in a channel.
type Membership struct {
	Mode string `msgpack:"mode"`
	// Joined is the last sequence before the agent joined. It reads the posts
	// that follow After, and the mentions that follow Heard.
	Joined uint64 `msgpack:"joined"`
	After  uint64 `msgpack:"after"`
	Heard  uint64 `msgpack:"heard"`
}

type cardState struct {
	writing sync.Mutex
	mu      sync.Mutex
	card    Card
	seq     uint64
}

// Card returns the agent's card as last loaded or written.
func (c *Client) Card() Card {
	card, _ := c.card.get()
	return card
}

// CardRevision returns the sequence of that card.
func (c *Client) CardRevision() uint64 {
	_, seq := c.card.get()
	return seq
}

func (s *cardState) get() (Card, uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.card, s.seq
}

func (s *cardState) set(card Card, seq uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if seq > s.seq {
		s.card, s.seq = card, seq
	}
}

// LoadCard reads the agent's card. It fails with message.NotFound if the agent was never set up.
func (c *Client) LoadCard(ctx context.Context) error {
	s, err := c.store.Last(ctx, wire.Directory, wire.Entry(wire.AgentEntry, c.store.Agent()))
	if err != nil {
		return err
	}
	if s.Seq == 0 {
		return message.NotFound.Errorf("space %s has no agent %s", c.store.Space(), c.store.Agent())
	}
	card := Card{Written: s.Time}
	if err := wire.Decode(s.Data, &card); err != nil {
		return fmt.Errorf("the settings of %s cannot be read: %w", c.store.Agent(), err)
	}
	c.card.set(card, s.Seq)
	return nil
}

// UpdateCard stores the card as change leaves it. If another process under the
// same name wrote first, change runs again on that card.
func (c *Client) UpdateCard(ctx context.Context, change func(*Card)) error {
	c.card.writing.Lock()
	defer c.card.writing.Unlock()
	for {
		card, seq := c.card.get()
		channels := map[string]Membership{}
		maps.Copy(channels, card.Channels)
		card.Channels, card.Roles = channels, slices.Clone(card.Roles)
		change(&card)
		ack, err := c.store.Put(ctx, wire.Entry(wire.AgentEntry, c.store.Agent()), card, store.IfRevision(seq))
		if err == nil {
			card.Written = c.store.Now()
			c.card.set(card, ack.Sequence)
			// A lone read may be waiting under this name in another process.
			_ = c.store.Signals.Send(wire.Here(c.store.Agent()), "", []byte(wire.Token(ack.Sequence)))
			return nil
		}
		if !errors.Is(err, message.Conflict) {
			return err
		}
		if err := c.LoadCard(ctx); err != nil {
			return err
		}
	}
}

// Cards returns the cards of the named agents, or of all if names is nil.
func (c *Client) Cards(ctx context.Context, names []string) (map[string]Card, error) {
	cards := map[string]Card{}
	add := func(s store.Message) {
		var card Card
		if wire.Decode(s.Data, &card) != nil {
			card = Card{} // its agent exists all the same
		}
		card.Written, card.Activity = s.Time, fmt.Sprintf("%.*s", maxActivity, card.Activity)
		if spent := card.Spent; spent != nil && !(len(spent.Day) == len(time.DateOnly) && spent.USD >= 0 && spent.USD < 1e9) {
			card.Spent = nil
		}
		card.Roles = slices.DeleteFunc(card.Roles, func(role string) bool { return !message.ValidName(role) })
		cards[s.Publisher()] = card
	}
	if names == nil {
		return cards, c.store.Each(ctx, wire.Directory, store.Query{Seq: 1, Filter: wire.Entry(wire.AgentEntry, "*")}, add)
	}
	var subjects []string
	for _, name := range names {
		subjects = append(subjects, wire.Entry(wire.AgentEntry, name))
	}
	return cards, c.store.LastOfEach(ctx, wire.Directory, subjects, add)
}

// Track names the track of a membership. It differs for each time of joining, so that an old position cannot hide the new replay.
func (m Membership) Track(channel string) string { return fmt.Sprintf("#%s@%d", channel, m.Joined) }

// DropUnallowed drops from the agent's card the roles and private channels that its credential does not have.
func (c *Client) DropUnallowed(ctx context.Context) error {
	lacksRole := func(role string) bool { return !slices.Contains(c.store.Roles(), role) }
	lacksKey := func(channel string) bool { return c.CheckInvited(message.Channel, channel) != nil }
	if card := c.Card(); !slices.ContainsFunc(card.Roles, lacksRole) && !slices.ContainsFunc(slices.Collect(maps.Keys(card.Channels)), lacksKey) {
		return nil
	}
	return c.UpdateCard(ctx, func(card *Card) {
		card.Roles = slices.DeleteFunc(card.Roles, lacksRole)
		maps.DeleteFunc(card.Channels, func(channel string, _ Membership) bool { return lacksKey(channel) })
	})
}
