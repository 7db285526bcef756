package feed

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
)

// Position is how far an agent has read. It only grows, unless a stream goes
// backwards, so two processes under one name can always merge theirs.
type Position struct {
	Tracks map[string]*Track `msgpack:"tracks"`
	// Junk counts the unreadable messages that were set aside.
	Junk int `msgpack:"junk,omitempty"`
	// Notes are warnings that no answer has carried yet.
	Notes []string `msgpack:"notes,omitempty"`

	// Anchors holds, by stream, the messages by which to tell that it is still the one that was read.
	// There is a chain for each position that was merged in and has yet to be checked.
	Anchors map[string][]Chain `msgpack:"-" added:"anchors"`
	// Repeats holds, for a stream that went backwards, the last message that may have been shown before.
	Repeats map[string]Anchor `msgpack:"-" added:"repeats"`
}

// Schema implements wire.Record.
func (Position) Schema() wire.Schema { return wire.PositionSchema }

// Note adds a warning, unless it is already there.
func (p *Position) Note(text string) {
	if !slices.Contains(p.Notes, text) {
		p.Notes = append(p.Notes, text)
	}
}

// MailTrack names the track of the agent's mailbox.
const MailTrack = "mail"

// SkipPosts marks as done, in each of a card's channels, sequences that the posts have left out. They would be taken for posts that aged out unread.
func (p *Position) SkipPosts(card directory.Card, skipped Span) {
	for channel, m := range card.Channels {
		p.Track(m.Track(channel)).Done.Add(skipped.After, skipped.UpTo)
	}
}

// Track is the position in one feed.
type Track struct {
	Done Spans `msgpack:"done"`
	// Shown holds the messages that were shown and are not yet confirmed.
	Shown map[uint64]Mark `msgpack:"shown,omitempty"`
}

// Mark is what has been shown of one message.
type Mark struct {
	_msgpack struct{} `msgpack:",as_array"` //nolint:unused // read by msgpack
	// Start bytes are confirmed. End, unless it is 0, ends the text shown after them.
	Start, End int
	// Times counts the showings of that text, peeks aside.
	Times int
}

// Track returns the named track, which it makes if need be.
func (p *Position) Track(name string) *Track {
	if p.Tracks == nil {
		p.Tracks = map[string]*Track{}
	}
	if p.Tracks[name] == nil {
		p.Tracks[name] = &Track{}
	}
	t := p.Tracks[name]
	if t.Shown == nil {
		t.Shown = map[uint64]Mark{}
	}
	return t
}

// Merge adds to p all that other has.
func (p *Position) Merge(other Position) {
	p.Junk = max(p.Junk, other.Junk)
	for _, note := range other.Notes {
		p.Note(note)
	}
	p.mergeAnchors(other)
	for name, theirs := range other.Tracks {
		ours := p.Track(name)
		for _, sp := range theirs.Done {
			ours.Done.Add(sp.After, sp.UpTo)
		}
		for seq, mark := range theirs.Shown {
			if own, ok := ours.Shown[seq]; !ok || mark.Start > own.Start || mark.Start == own.Start && mark.Times > own.Times {
				ours.Shown[seq] = mark
			}
		}
		maps.DeleteFunc(ours.Shown, func(seq uint64, _ Mark) bool { return ours.Done.Has(seq) })
	}
}

// Clone returns a copy that shares nothing with p.
func (p *Position) Clone() Position {
	clone := Position{Junk: p.Junk, Notes: slices.Clone(p.Notes), Tracks: make(map[string]*Track, len(p.Tracks))}
	for name, t := range p.Tracks {
		clone.Tracks[name] = &Track{Done: slices.Clone(t.Done), Shown: maps.Clone(t.Shown)}
	}
	clone.mergeAnchors(*p)
	return clone
}

// LoadPosition returns an agent's stored position and its revision.
func (c *Client) LoadPosition(ctx context.Context, agent string) (Position, uint64, error) {
	var p Position
	s, err := c.store.LastOwn(ctx, wire.Positions, wire.Position(agent))
	if err != nil {
		return p, 0, err
	}
	if s.Seq != 0 {
		if err := wire.Decode(s.Data, &p); err != nil {
			return p, 0, fmt.Errorf("the read position of %s cannot be read: %w", agent, err)
		}
	}
	return p, s.Seq, nil
}

// ChangePosition loads the agent's position, changes it and saves it.
func (c *Client) ChangePosition(ctx context.Context, change func(*Position)) error {
	p, revision, err := c.LoadPosition(ctx, c.store.Agent())
	if err != nil {
		return err
	}
	change(&p)
	_, err = c.SavePosition(ctx, p, revision)
	return err
}

// SavePosition replaces the stored position and returns the new revision. It
// fails with message.Conflict unless revision is the stored one.
func (c *Client) SavePosition(ctx context.Context, p Position, revision uint64) (uint64, error) {
	ack, err := c.store.Put(ctx, wire.Position(c.store.Agent()), p, store.IfRevision(revision))
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}

// PositionLeftBehind returns the position that was left behind when an agent was last forgotten, if it was.
func (c *Client) PositionLeftBehind(ctx context.Context, agent string) (p Position, err error) {
	s, err := c.store.Last(ctx, wire.Directory, wire.Entry(wire.ForgottenEntry, agent))
	if s.Seq != 0 {
		err = wire.Decode(s.Data, &p)
	}
	return p, err
}

// AgentsWithPositions returns the agents that have a read position or were forgotten; one may come twice.
// It takes the operator's credential.
func (c *Client) AgentsWithPositions(ctx context.Context) ([]string, error) {
	agents, err := c.directory.Names(ctx, wire.ForgottenEntry)
	if err != nil {
		return nil, err
	}
	subjects, err := c.CountBySubject(ctx, Feed{Stream: wire.Positions, Filter: wire.Position("*")})
	for subject := range subjects {
		agents = append(agents, wire.FromEnd(subject, 0))
	}
	return agents, err
}

// Positions returns every agent's read position. It takes the operator's credential.
func (c *Client) Positions(ctx context.Context) (map[string]Position, error) {
	all := map[string]Position{}
	return all, c.store.Each(ctx, wire.Positions, store.Query{Seq: 1, Filter: wire.Position("*")}, func(s store.Message) {
		var p Position
		if wire.Decode(s.Data, &p) == nil {
			all[s.Publisher()] = p
		}
	})
}
