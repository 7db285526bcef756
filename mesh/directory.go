package mesh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/agnivade/levenshtein"
	"github.com/nats-io/nats.go/jetstream"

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

// Spent is what a worker says that it used on its last UTC day of work.
type Spent struct {
	Day      string  `json:"day" msgpack:"day"`
	Requests int     `json:"requests" msgpack:"requests"`
	Tokens   int64   `json:"tokens" msgpack:"tokens"`
	USD      float64 `json:"usd" msgpack:"usd"`
	// Unpriced counts the requests whose CLI gave no price.
	Unpriced int `json:"unpriced" msgpack:"unpriced"`
}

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
func (c *Conn) Card() Card {
	card, _ := c.card.get()
	return card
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
func (c *Conn) LoadCard(ctx context.Context) error {
	s, err := c.last(ctx, wire.Directory, wire.Entry(wire.AgentEntry, c.Agent()))
	if err != nil {
		return err
	}
	if s.seq == 0 {
		return message.NotFound.Errorf("space %s has no agent %s", c.Space(), c.Agent())
	}
	card := Card{Written: s.time}
	if err := wire.Decode(s.data, &card); err != nil {
		return fmt.Errorf("the settings of %s cannot be read: %w", c.Agent(), err)
	}
	c.card.set(card, s.seq)
	return nil
}

// UpdateCard stores the card as change leaves it. If another process under the
// same name wrote first, change runs again on that card.
func (c *Conn) UpdateCard(ctx context.Context, change func(*Card)) error {
	c.card.writing.Lock()
	defer c.card.writing.Unlock()
	for {
		card, seq := c.card.get()
		channels := map[string]Membership{}
		maps.Copy(channels, card.Channels)
		card.Channels, card.Roles = channels, slices.Clone(card.Roles)
		change(&card)
		ack, err := c.put(ctx, wire.Entry(wire.AgentEntry, c.Agent()), card, jetstream.WithExpectLastSequencePerSubject(seq))
		if err == nil {
			card.Written = c.Now()
			c.card.set(card, ack.Sequence)
			// A lone read may be waiting under this name in another process.
			_ = c.nc.Publish(wire.Here(c.Agent()), []byte(wire.Token(ack.Sequence)))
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
func (c *Conn) Cards(ctx context.Context, names []string) (map[string]Card, error) {
	cards := map[string]Card{}
	add := func(s stored) {
		var card Card
		if wire.Decode(s.data, &card) != nil {
			card = Card{} // its agent exists all the same
		}
		card.Written, card.Activity = s.time, fmt.Sprintf("%.*s", maxActivity, card.Activity)
		if spent := card.Spent; spent != nil && !(len(spent.Day) == len(time.DateOnly) && spent.USD >= 0 && spent.USD < 1e9) {
			card.Spent = nil
		}
		card.Roles = slices.DeleteFunc(card.Roles, func(role string) bool { return !message.ValidName(role) })
		cards[s.publisher()] = card
	}
	if names == nil {
		return cards, c.each(ctx, wire.Directory, query{Seq: 1, Filter: wire.Entry(wire.AgentEntry, "*")}, add)
	}
	var subjects []string
	for _, name := range names {
		subjects = append(subjects, wire.Entry(wire.AgentEntry, name))
	}
	return cards, c.lastOfEach(ctx, wire.Directory, subjects, add)
}

// lastOfEach visits the last message of every subject that matches one of filters.
func (c *Conn) lastOfEach(ctx context.Context, stream string, filters []string, visit func(stored)) error {
	for some := range slices.Chunk(filters, 128) {
		b, err := c.get(ctx, stream, query{LastEach: some})
		if err != nil {
			return err
		}
		for _, s := range b.msgs {
			visit(s)
		}
	}
	return nil
}

// Channels returns the names of the space's channels, in order.
func (c *Conn) Channels(ctx context.Context) ([]string, error) {
	return c.names(ctx, wire.ChannelEntry)
}

func (c *Conn) names(ctx context.Context, kind string) ([]string, error) {
	var names []string
	err := c.each(ctx, wire.Directory, query{Seq: 1, Filter: wire.Entry(kind, "*")}, func(s stored) {
		if name := wire.FromEnd(s.subject, 0); message.ValidName(name) {
			names = append(names, name)
		}
	})
	slices.Sort(names)
	return slices.Compact(names), err
}

// PromisedStreams returns the streams of the agents and roles in the directory.
func (c *Conn) PromisedStreams(ctx context.Context) (streams []string, err error) {
	err = c.each(ctx, wire.Directory, query{Seq: 1, Filter: wire.Entry("*", "*")}, func(s stored) {
		switch name := wire.FromEnd(s.subject, 0); wire.FromEnd(s.subject, 1) {
		case wire.AgentEntry:
			streams = append(streams, wire.MailStream(name), wire.LogStream(name))
		case wire.RoleEntry:
			streams = append(streams, wire.RoleStream(name))
		case wire.FilesEntry:
			streams = append(streams, wire.FileStream(name))
		}
	})
	return streams, err
}

// Register enters an agent, role or channel in the directory, and reports whether it is new.
func (c *Conn) Register(ctx context.Context, kind message.Kind, name string) (bool, error) {
	if err := c.admitted(kind, name); err != nil {
		return false, err
	}
	_, err := c.put(ctx, wire.Entry(entryKinds[kind], name), Card{}, jetstream.WithExpectLastSequencePerSubject(0))
	if errors.Is(err, message.Conflict) {
		return false, nil
	}
	if errors.Is(err, message.Full) {
		err = fmt.Errorf("the directory of space %s is at %w, so it takes no new name", c.Space(), c.nameCap(ctx, wire.Directory, err))
	}
	return err == nil, err
}

var entryKinds = map[message.Kind]string{
	message.DM: wire.AgentEntry, message.Anycast: wire.RoleEntry, message.Channel: wire.ChannelEntry,
	FileStore: wire.FilesEntry,
}

func (c *Conn) exists(ctx context.Context, kind message.Kind, name string) (bool, error) {
	subject := wire.Entry(entryKinds[kind], name)
	// Only its members hear that a channel is removed, so others ask each time.
	_, member := c.Card().Channels[name]
	if _, ok := c.known.Load(subject); ok || member && kind == message.Channel {
		return true, nil
	}
	s, err := c.last(ctx, wire.Directory, subject)
	if s.seq != 0 && kind != message.Channel {
		c.known.Store(subject, true)
	}
	return s.seq != 0, err
}

// Require fails, naming close matches, unless messages of a kind can be addressed to name.
func (c *Conn) Require(ctx context.Context, kind message.Kind, name string) error {
	if err := c.admitted(kind, name); err != nil {
		return err
	}
	if exists, err := c.exists(ctx, kind, name); exists || err != nil {
		return err
	}
	what := entryKinds[kind]
	names, err := c.names(ctx, what)
	if err != nil {
		return err
	}
	return message.NotFound.Errorf("space %s has no %s %q. %s", c.Space(), what, name, suggest(what, name, names))
}

// forgotten tells a mailbox that is gone for good from one that is away: it fails only for the first.
func (c *Conn) forgotten(ctx context.Context, agent string) error {
	if agent == "" {
		return nil
	}
	c.known.Delete(wire.Entry(wire.AgentEntry, agent))
	if err := c.Require(ctx, message.DM, agent); errors.Is(err, message.NotFound) {
		return err
	}
	return nil
}

func suggest(what, name string, names []string) string {
	if len(names) == 0 {
		return "It has no " + what + "s yet."
	}
	distance := make(map[string]int, len(names))
	for _, n := range names {
		distance[n] = levenshtein.ComputeDistance(name, n)
	}
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(distance[a], distance[b]) })
	return "Closest names: " + strings.Join(names[:min(len(names), 5)], ", ") + "."
}
