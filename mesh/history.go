package mesh

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// logCopy is a message that the agent sent, or a request that it took.
type logCopy struct {
	Seq      uint64        `msgpack:"seq"`
	Kind     message.Kind  `msgpack:"kind"`
	To       string        `msgpack:"to"`
	Envelope wire.Envelope `msgpack:"envelope"`
	// Time is when the send began, in Unix nanoseconds. The copy is stored a little later.
	Time int64 `msgpack:"time"`
}

func (c *Conn) keepCopy(store message.Store, copied logCopy) {
	c.addNote(func() {
		// History pages by time, so sends that overlapped must not be stored out of its order.
		copied.Time = max(copied.Time, c.notes.latest+1)
		c.notes.latest, c.notes.waiting = copied.Time, append(c.notes.waiting, note{wire.Copy(c.Agent(), wire.Token(store)), copied})
	})
}

// Copies returns the feed of what an agent has sent, and of the requests that it took.
func Copies(agent string) Feed { return copiesFrom(agent, "*") }

// copiesFrom narrows Copies to one store. The feed has no kind of its own.
func copiesFrom(agent, store string) Feed {
	return newFeed("", wire.LogStream(agent), wire.Copy(agent, store))
}

func copyRecord(s stored) Record {
	var copied logCopy
	err := wire.Decode(s.data, &copied)
	store, _ := strconv.ParseUint(wire.FromEnd(s.subject, 0), 10, 32)
	env, at := copied.Envelope, time.Unix(0, copied.Time).UTC()
	r := Record{Seq: copied.Seq, At: s.seq, Fault: err, Expires: at.Add(env.Expires), Item: message.Item{
		ID: message.Store(store).ID(copied.Seq), Kind: copied.Kind, From: env.From, Text: env.Text, Time: at,
		ReplyTo: env.ReplyTo, Thread: env.Thread, Outcome: env.Outcome, To: copied.To, Attachments: env.Attachments, Depth: env.Depth, Cost: env.Cost,
	}}
	if copied.Kind == message.Anycast {
		r.Role, r.To = copied.To, ""
	}
	return r
}

// Lookup returns a message that the agent sent, received or may read.
func (c *Conn) Lookup(ctx context.Context, id string) (Record, error) {
	ref, err := message.ParseID(id)
	if err != nil {
		return Record{}, err
	}
	feeds := []Feed{Mailbox(c.Agent()), Posts("*", "*")}
	for _, role := range c.Roles() {
		feeds = append(feeds, Requests(role))
	}
	for _, f := range slices.DeleteFunc(feeds, func(f Feed) bool { return f.store != ref.Store }) {
		if r, err := c.At(ctx, f, ref.Seq); err == nil && r.Fault == nil || err != nil && !errors.Is(err, message.NotFound) {
			return r, err
		}
	}
	found, err := c.findCopies(ctx, ref.Store, []uint64{ref.Seq})
	if r, ok := found[ref.Seq]; ok || err != nil {
		return r, err
	}
	return Record{}, c.unknownID(ref.ID())
}

// findCopies returns the agent's copies of a store's messages, by sequence.
func (c *Conn) findCopies(ctx context.Context, store message.Store, seqs []uint64) (map[uint64]Record, error) {
	found := map[uint64]Record{}
	return found, c.Back(ctx, copiesFrom(c.Agent(), wire.Token(store)), time.Time{}, func(r Record) bool {
		if slices.Contains(seqs, r.Seq) {
			found[r.Seq] = r
		}
		return len(found) < len(seqs)
	})
}

// Search selects from history. Its zero value selects all.
type Search struct {
	Channel string
	// With selects the mail and requests exchanged with an agent, or its posts in Channel.
	With string
	// Thread is the id of any message of a thread.
	Thread string
	// Query is text to find, in any letter case.
	Query string
	// Before is the id of a message; only older ones are selected.
	Before string
}

// History calls visit on the selected messages, newest first, until it returns false.
func (c *Conn) History(ctx context.Context, s Search, visit func(message.Item) bool) error {
	walks, err := c.walks(ctx, &s)
	if err != nil {
		return err
	}
	query := strings.ToLower(s.Query)
	// A send that was repeated under its key can leave a second copy.
	seen := map[string]bool{}
	for {
		var newest *Record
		var from *backward
		for _, b := range walks {
			r, err := b.peek(ctx, c)
			if err != nil {
				return err
			}
			if r != nil && (newest == nil || r.Time.After(newest.Time)) {
				newest, from = r, b
			}
		}
		if newest == nil {
			return nil
		}
		it := newest.Item
		from.drop()
		if seen[it.ID] || s.Thread != "" && it.Thread != s.Thread && it.ID != s.Thread ||
			s.With != "" && it.From != s.With && it.To != s.With ||
			query != "" && !strings.Contains(strings.ToLower(it.Text), query) {
			continue
		}
		if seen[it.ID] = true; !visit(it) || it.ID == s.Thread {
			return nil
		}
	}
}

// walks starts a walk of each feed that a search covers, and turns s.Thread into the thread's own id.
func (c *Conn) walks(ctx context.Context, s *Search) ([]*backward, error) {
	mail := []Feed{Mailbox(c.Agent()), Copies(c.Agent())}
	feeds := slices.Concat(mail, []Feed{Posts("*", "*")})
	if s.With != "" {
		if err := c.Require(ctx, message.DM, s.With); err != nil {
			return nil, err
		}
		feeds = mail
	}
	if s.Thread != "" {
		r, err := c.Lookup(ctx, s.Thread)
		if err != nil {
			return nil, err
		}
		if s.Thread, feeds = cmp.Or(r.Thread, r.ID), mail; r.Channel != "" {
			feeds = []Feed{Posts(r.Channel, "*")}
		}
	}
	if s.Channel != "" {
		if err := c.Require(ctx, message.Channel, s.Channel); err != nil {
			return nil, err
		}
		feeds = []Feed{Posts(s.Channel, cmp.Or(s.With, "*"))}
	}
	var before Record
	var err error
	if s.Before != "" {
		if before, err = c.Lookup(ctx, s.Before); err != nil {
			return nil, err
		}
	}
	if before.Kind == message.Anycast {
		// History has a request where the agent's copy is, which can be long after it was sent.
		ref, _ := message.ParseID(before.ID)
		found, err := c.findCopies(ctx, ref.Store, []uint64{ref.Seq})
		if err != nil {
			return nil, err
		}
		before.Time = cmp.Or(found[ref.Seq].Time, before.Time)
	}
	walks := make([]*backward, len(feeds))
	for i, f := range feeds {
		if walks[i], err = c.backward(ctx, f, before.Time); err != nil {
			return nil, err
		}
	}
	return walks, nil
}
