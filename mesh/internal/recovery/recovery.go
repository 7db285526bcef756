// Package recovery makes a space's streams agree again after one was damaged, and tells its agents what they lost.
// The broker calls it before it lets anyone in: first [Client.Remembered], then [Client.Recover] for each stream.
package recovery

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/meshmail/meshmail/mesh"

	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/mesh/task"
)

// Client works through an operator's connection.
type Client struct{ *mesh.Conn }

// Damage is the state of a stream that the broker has repaired.
type Damage struct {
	Stream string `json:"stream"`
	// Lost says that records may be gone.
	Lost bool `json:"lost"`
	// The stream held nothing up to After, gave out sequences up to Given, and goes on after Last.
	After uint64 `json:"after"`
	Given uint64 `json:"given"`
	Last  uint64 `json:"last"`
	// Kept holds the sequences that still have a record.
	Kept feed.Spans `json:"kept,omitempty"`
	// Running says that the damaged records were being served, so a reader may have passed
	// over them. Mended holds those of them that are whole again.
	Running bool       `json:"running,omitempty"`
	Mended  feed.Spans `json:"mended,omitempty"`
	// CopiedAt is the time of the copy, if the whole store was put back from one.
	CopiedAt time.Time `json:"copiedAt,omitzero"`
}

// owners returns the names of the agents or roles that have one of streams, given how such a stream is named.
func owners(streams []string, streamOf func(string) string) (names []string) {
	for _, stream := range streams {
		if name, ok := strings.CutPrefix(stream, streamOf("")); ok {
			names = append(names, name)
		}
	}
	return names
}

// Remembered returns the streams that exist or are promised, each with the highest sequence that a position,
// a sender's copy or a claim has of it. streams are those that exist. It takes the operator's credential.
func (c *Client) Remembered(ctx context.Context, streams []string) (map[string]uint64, error) {
	given := map[string]uint64{}
	promised, err := c.Directory.PromisedStreams(ctx)
	for _, stream := range slices.Concat(streams, promised) {
		given[stream] = 0
	}
	remember := func(stream string, seq uint64) {
		if last, ok := given[stream]; ok {
			given[stream] = max(last, seq)
		}
	}
	positions, positionsErr := c.Feeds.Positions(ctx)
	for agent, p := range positions {
		for name, track := range p.Tracks {
			if track != nil && len(track.Done) > 0 {
				remember(streamOfTrack(agent, name), believable(track.Done[len(track.Done)-1].UpTo))
			}
		}
	}
	for _, agent := range owners(streams, wire.LogStream) {
		err = cmp.Or(err, c.lastCopies(ctx, agent, func(r feed.Record) { remember(streamOfCopy(r), believable(r.Seq)) }))
	}
	// The newest claims are of the newest requests that were taken.
	claims, infoErr := c.Store.Info(ctx, wire.Claims)
	const latest = 1024
	return given, cmp.Or(err, positionsErr, infoErr, c.Store.Each(ctx, wire.Claims, store.Query{Seq: max(claims.State.LastSeq, latest) - latest + 1}, func(s store.Message) {
		if role, token := wire.FromEnd(s.Subject, 2), wire.FromEnd(s.Subject, 1); s.Subject == wire.Claim(role, token, s.Publisher()) {
			seq, _ := strconv.ParseUint(token, 10, 64)
			remember(wire.RoleStream(role), believable(seq))
		}
	}))
}

// believable passes over a sequence so high that going on from it would use up a stream's ids. Members write what is remembered.
func believable(seq uint64) uint64 {
	if seq >= 1<<35 {
		return 0
	}
	return seq
}

// lastCopies visits an agent's newest copy from each stream that it has sent to.
func (c *Client) lastCopies(ctx context.Context, agent string, visit func(feed.Record)) error {
	return c.Store.LastOfEach(ctx, wire.LogStream(agent), []string{wire.Copy(agent, "*")}, func(s store.Message) { visit(feed.CopyRecord(s)) })
}

// streamOfTrack returns the stream whose sequences a position's track holds, or "" for one that is not synced or not known.
func streamOfTrack(agent, track string) string {
	switch role, isRole := strings.CutPrefix(track, "@"); {
	case isRole:
		return wire.RoleStream(role)
	case track == feed.MailTrack:
		return wire.MailStream(agent)
	case track == "mentions" || strings.HasPrefix(track, "#"):
		return wire.Posts
	}
	return ""
}

func streamOfCopy(r feed.Record) string {
	if r.Kind == message.Anycast {
		return wire.RoleStream(r.Role)
	}
	return wire.MailStream(r.To)
}

// Recover tells a space's agents what a stream has lost, and makes the other streams agree with it. It returns
// a sentence on the loss, or "" if there is none. It can be repeated, and takes the operator's credential.
func (c *Client) Recover(ctx context.Context, d Damage, streams []string) (outcome string, err error) {
	kind, owner := wire.KindOf(d.Stream)
	readers := owners(streams, wire.MailStream)
	switch {
	case d.Stream == wire.MailStream(owner):
		outcome, err = c.recoverMail(ctx, d, owner, streams)
		readers = []string{owner}
	case d.Stream == wire.Posts && !d.Lost:
		return "", c.skipPosts(ctx, feed.Span{After: d.Given, UpTo: d.Last})
	case !d.Lost:
		return "", nil
	case d.Stream == wire.RoleStream(owner):
		outcome, err = c.recoverRequests(ctx, d, owner, streams)
		readers = nil
	case d.Stream == wire.Directory:
		outcome, err = "some agents' channels, roles and settings may be lost or out of date", c.recoverDirectory(ctx, streams)
		if err == nil && !d.CopiedAt.IsZero() {
			err = c.raiseFloor(ctx, d.Last-d.Given)
		}
	case owner != "":
		outcome, readers = fmt.Sprintf(kind.Loss, owner), []string{owner}
	default:
		outcome = kind.Loss
	}
	note := "storage was damaged: " + outcome + "."
	if !d.CopiedAt.IsZero() {
		outcome = "if anything was stored after " + d.CopiedAt.Format(time.DateTime) + " UTC, it is gone"
		note = "the mesh was put back from a copy: " + outcome + "."
	}
	for _, agent := range readers {
		if err == nil && (outcome != "" || d.Stream == wire.MailStream(agent)) {
			err = c.As(agent).Feeds.ChangePosition(ctx, func(p *feed.Position) {
				if outcome != "" {
					p.Note(note)
				}
				if d.Stream == wire.MailStream(agent) {
					for _, gap := range d.Kept.Gaps(0, d.Last) {
						p.Track(feed.MailTrack).Done.Add(gap.After, gap.UpTo)
					}
				}
			})
		}
	}
	return outcome, err
}

func (c *Client) skipPosts(ctx context.Context, skipped feed.Span) error {
	cards, err := c.Directory.Cards(ctx, nil)
	for agent, card := range cards {
		if err == nil && len(card.Channels) > 0 && skipped.After < skipped.UpTo {
			err = c.As(agent).Feeds.ChangePosition(ctx, func(p *feed.Position) { p.SkipPosts(card, skipped) })
		}
	}
	return err
}

// eachSent visits the copies that senders have of the given messages of a stream.
func (c *Client) eachSent(ctx context.Context, stream string, seqs feed.Spans, streams []string, visit func(feed.Record)) (err error) {
	if len(seqs) == 0 {
		return nil
	}
	for _, agent := range owners(streams, wire.LogStream) {
		err = cmp.Or(err, c.Store.Each(ctx, wire.LogStream(agent), store.Query{Seq: 1, Filter: wire.Copy(agent, "*")}, func(s store.Message) {
			if r := feed.CopyRecord(s); r.Fault == nil && r.From == agent && streamOfCopy(r) == stream && seqs.Has(r.Seq) {
				visit(r)
			}
		}))
	}
	return err
}

// recoverMail fails the receipts of lost mail. Only read mail is ever removed, so any other that has no record is lost.
func (c *Client) recoverMail(ctx context.Context, d Damage, agent string, streams []string) (string, error) {
	p, _, err := c.Feeds.LoadPosition(ctx, agent)
	if err != nil {
		return "", err
	}
	done, gone := p.Track(feed.MailTrack).Done, d.Kept.Gaps(d.After, d.Given)
	var unread feed.Spans
	for _, sp := range gone {
		unread = append(unread, done.Gaps(sp.After, sp.UpTo)...)
	}
	failed := unread
	if d.Running && d.Lost {
		failed = gone // a receipt that says read outranks this one
	}
	ids := map[string][]string{}
	err = c.eachSent(ctx, d.Stream, failed, streams, func(r feed.Record) { ids[r.From] = append(ids[r.From], r.ID) })
	for sender, lost := range ids {
		for some := range slices.Chunk(lost, mail.MaxReceiptIDs) {
			_, putErr := c.Store.Put(ctx, wire.Receipt(sender, agent), mail.ReceiptRecord{State: mail.Failed, IDs: some})
			err = cmp.Or(err, putErr)
		}
	}
	switch n := unread.Len(); {
	case n > 0 && len(ids) > 0:
		senders := slices.Sorted(maps.Keys(ids))
		return fmt.Sprintf("%s lost unread mail (%d), from %s", agent, n, strings.Join(senders[:min(len(senders), 5)], ", ")+strings.Repeat(" and others", min(1, len(senders)/6))), err
	case n > 0:
		return fmt.Sprintf("%s lost unread mail (%d)", agent, n), err
	case d.Running && d.Lost:
		return agent + " lost mail that it may not have been shown", err
	case slices.ContainsFunc(d.Mended, func(sp feed.Span) bool { return done.Has(sp.UpTo) }):
		return fmt.Sprintf("%s may not have been shown message %s, which is whole again in its history", agent, feed.Mailbox(agent).Store.ID(d.Mended[0].UpTo)), err
	case d.Lost:
		return agent + " lost old mail from its history, and no unread mail that is known of", err
	}
	return "", err
}

// recoverRequests ends as failed the open requests that a role's queue has lost, which tells their askers.
func (c *Client) recoverRequests(ctx context.Context, d Damage, role string, streams []string) (string, error) {
	var gone []task.Ref
	err := c.eachSent(ctx, d.Stream, d.Kept.Gaps(d.After, d.Given), streams, func(r feed.Record) { gone = append(gone, task.Ref{Role: role, Asker: r.From, Seq: r.Seq}) })
	all, standingsErr := c.Tasks.Statuses(ctx, gone...)
	if err = cmp.Or(err, standingsErr); err != nil {
		return "", err
	}
	open := 0
	for i, r := range gone {
		if all[i].End != "" {
			continue
		}
		if wasOpen, err := c.As(r.Asker).Tasks.FailLost(ctx, r); err != nil {
			return "", err
		} else if wasOpen {
			open++
		}
	}
	return fmt.Sprintf("role %s lost open requests (%d known, whose askers were told) or dead letters", role, open), nil
}

// recoverDirectory enters again every name that has a stream or a post. It also writes each card anew,
// since a running sidecar passes over a card that is older than the one that it has.
func (c *Client) recoverDirectory(ctx context.Context, streams []string) error {
	cards, err := c.Directory.Cards(ctx, nil)
	register := func(kind message.Kind, names ...string) {
		for _, name := range names {
			if err == nil {
				_, err = c.Directory.Register(ctx, kind, name)
			}
		}
	}
	register(message.Anycast, owners(streams, wire.RoleStream)...)
	register(directory.FileStore, owners(streams, wire.FileStream)...)
	channels := map[string]bool{}
	for _, agent := range owners(streams, wire.MailStream) {
		for channel := range cards[agent].Channels {
			channels[channel] = true
		}
		if err == nil {
			_, err = c.Store.Put(ctx, wire.Entry(wire.AgentEntry, agent), cards[agent])
		}
	}
	posts, postsErr := c.Feeds.CountBySubject(ctx, feed.Posts("*", "*"))
	err = cmp.Or(err, postsErr)
	for subject := range posts {
		channels[wire.FromEnd(subject, 1)] = true
	}
	for channel := range channels {
		if message.ValidName(channel) {
			register(message.Channel, channel)
		}
	}
	return err
}

// raiseFloor makes new streams start later, since streams of the same names may have been made after a copy was taken.
func (c *Client) raiseFloor(ctx context.Context, by uint64) error {
	directory, err := c.Store.Info(ctx, wire.Directory)
	if err != nil {
		return err
	}
	floor, _ := strconv.ParseUint(directory.Config.Metadata[wire.FloorKey], 10, 64)
	directory.Config.Metadata[wire.FloorKey] = wire.Token(floor + by)
	_, err = c.Store.JetStream().UpdateStream(ctx, directory.Config)
	return err
}
