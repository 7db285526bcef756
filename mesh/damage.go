package mesh

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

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
	Kept Spans `json:"kept,omitempty"`
	// Running says that the damaged records were being served, so a reader may have passed
	// over them. Mended holds those of them that are whole again.
	Running bool  `json:"running,omitempty"`
	Mended  Spans `json:"mended,omitempty"`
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
func (c *Conn) Remembered(ctx context.Context, streams []string) (map[string]uint64, error) {
	given := map[string]uint64{}
	promised, err := c.PromisedStreams(ctx)
	for _, stream := range slices.Concat(streams, promised) {
		given[stream] = 0
	}
	remember := func(stream string, seq uint64) {
		if last, ok := given[stream]; ok {
			given[stream] = max(last, seq)
		}
	}
	positions, positionsErr := c.Positions(ctx)
	for agent, p := range positions {
		for name, track := range p.Tracks {
			if track != nil && len(track.Done) > 0 {
				remember(streamOfTrack(agent, name), believable(track.Done[len(track.Done)-1].UpTo))
			}
		}
	}
	for _, agent := range owners(streams, wire.LogStream) {
		err = cmp.Or(err, c.lastCopies(ctx, agent, func(r Record) { remember(streamOfCopy(r), believable(r.Seq)) }))
	}
	// The newest claims are of the newest requests that were taken.
	claims, infoErr := c.info(ctx, wire.Claims)
	const latest = 1024
	return given, cmp.Or(err, positionsErr, infoErr, c.each(ctx, wire.Claims, query{Seq: max(claims.State.LastSeq, latest) - latest + 1}, func(s stored) {
		if role, token := wire.FromEnd(s.subject, 2), wire.FromEnd(s.subject, 1); s.subject == wire.Claim(role, token, s.publisher()) {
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
func (c *Conn) lastCopies(ctx context.Context, agent string, visit func(Record)) error {
	return c.lastOfEach(ctx, wire.LogStream(agent), []string{wire.Copy(agent, "*")}, func(s stored) { visit(copyRecord(s)) })
}

// streamOfTrack returns the stream whose sequences a position's track holds, or "" for one that is not synced or not known.
func streamOfTrack(agent, track string) string {
	switch role, isRole := strings.CutPrefix(track, "@"); {
	case isRole:
		return wire.RoleStream(role)
	case track == MailTrack:
		return wire.MailStream(agent)
	case track == "mentions" || strings.HasPrefix(track, "#"):
		return wire.Posts
	}
	return ""
}

func streamOfCopy(r Record) string {
	if r.Kind == message.Anycast {
		return wire.RoleStream(r.Role)
	}
	return wire.MailStream(r.To)
}

// Recover tells a space's agents what a stream has lost, and makes the other streams agree with it. It returns
// a sentence on the loss, or "" if there is none. It can be repeated, and takes the operator's credential.
func (c *Conn) Recover(ctx context.Context, d Damage, streams []string) (outcome string, err error) {
	kind, owner, _ := strings.Cut(d.Stream, "_")
	readers := owners(streams, wire.MailStream)
	switch {
	case d.Stream == wire.MailStream(owner):
		outcome, err = c.recoverMail(ctx, d, owner, streams)
		readers = []string{owner}
	case d.Stream == wire.Posts && !d.Lost:
		return "", c.skipPosts(ctx, Span{After: d.Given, UpTo: d.Last})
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
		outcome, readers = fmt.Sprintf(losses[kind+"_"], owner), []string{owner}
	default:
		outcome = losses[kind]
	}
	note := "storage was damaged: " + outcome + "."
	if !d.CopiedAt.IsZero() {
		outcome = "if anything was stored after " + d.CopiedAt.Format(time.DateTime) + " UTC, it is gone"
		note = "the mesh was put back from a copy: " + outcome + "."
	}
	for _, agent := range readers {
		if err == nil && (outcome != "" || d.Stream == wire.MailStream(agent)) {
			err = c.As(agent).changePosition(ctx, func(p *Position) {
				if outcome != "" {
					p.Note(note)
				}
				if d.Stream == wire.MailStream(agent) {
					for _, gap := range d.Kept.Gaps(0, d.Last) {
						p.Track(MailTrack).Done.Add(gap.After, gap.UpTo)
					}
				}
			})
		}
	}
	return outcome, err
}

func (c *Conn) skipPosts(ctx context.Context, skipped Span) error {
	cards, err := c.Cards(ctx, nil)
	for agent, card := range cards {
		if err == nil && len(card.Channels) > 0 && skipped.After < skipped.UpTo {
			err = c.As(agent).changePosition(ctx, func(p *Position) { p.SkipPosts(card, skipped) })
		}
	}
	return err
}

// losses says what it means to lose part of a stream whose records nothing else lists.
var losses = map[string]string{
	wire.Posts:          "some posts may be lost",
	wire.Claims:         "requests that were taken or cancelled may be offered again",
	wire.Positions:      "messages that were read may come again",
	wire.LogStream(""):  "%s may have lost receipts, reminders of deadlines, and its copies of what it sent",
	wire.FileStream(""): "%s may have lost artifacts",
}

func (c *Conn) changePosition(ctx context.Context, change func(*Position)) error {
	p, revision, err := c.LoadPosition(ctx, c.Agent())
	if err != nil {
		return err
	}
	change(&p)
	_, err = c.SavePosition(ctx, p, revision)
	return err
}

// eachSent visits the copies that senders have of the given messages of a stream.
func (c *Conn) eachSent(ctx context.Context, stream string, seqs Spans, streams []string, visit func(Record)) (err error) {
	if len(seqs) == 0 {
		return nil
	}
	for _, agent := range owners(streams, wire.LogStream) {
		err = cmp.Or(err, c.each(ctx, wire.LogStream(agent), query{Seq: 1, Filter: wire.Copy(agent, "*")}, func(s stored) {
			if r := copyRecord(s); r.Fault == nil && r.From == agent && streamOfCopy(r) == stream && seqs.Has(r.Seq) {
				visit(r)
			}
		}))
	}
	return err
}

// recoverMail fails the receipts of lost mail. Only read mail is ever removed, so any other that has no record is lost.
func (c *Conn) recoverMail(ctx context.Context, d Damage, agent string, streams []string) (string, error) {
	p, _, err := c.LoadPosition(ctx, agent)
	if err != nil {
		return "", err
	}
	done, gone := p.Track(MailTrack).Done, d.Kept.Gaps(d.After, d.Given)
	var unread Spans
	for _, sp := range gone {
		unread = append(unread, done.Gaps(sp.After, sp.UpTo)...)
	}
	failed := unread
	if d.Running && d.Lost {
		failed = gone // a receipt that says read outranks this one
	}
	ids := map[string][]string{}
	err = c.eachSent(ctx, d.Stream, failed, streams, func(r Record) { ids[r.From] = append(ids[r.From], r.ID) })
	for sender, lost := range ids {
		for some := range slices.Chunk(lost, maxReceiptIDs) {
			_, putErr := c.put(ctx, wire.Receipt(sender, agent), receiptNote{Failed, some})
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
	case slices.ContainsFunc(d.Mended, func(sp Span) bool { return done.Has(sp.UpTo) }):
		return fmt.Sprintf("%s may not have been shown message %s, which is whole again in its history", agent, Mailbox(agent).store.ID(d.Mended[0].UpTo)), err
	case d.Lost:
		return agent + " lost old mail from its history, and no unread mail that is known of", err
	}
	return "", err
}

// recoverRequests ends as failed the open requests that a role's queue has lost, which tells their askers.
func (c *Conn) recoverRequests(ctx context.Context, d Damage, role string, streams []string) (string, error) {
	var gone []request
	err := c.eachSent(ctx, d.Stream, d.Kept.Gaps(d.After, d.Given), streams, func(r Record) { gone = append(gone, request{role, r.From, r.Seq}) })
	all, standingsErr := c.recorded(ctx, gone...)
	if err = cmp.Or(err, standingsErr); err != nil {
		return "", err
	}
	open := 0
	for i, r := range gone {
		if all[i].end != "" {
			continue
		}
		asker := c.As(r.asker)
		notice := Draft{Outcome: message.Failed, Text: fmt.Sprintf("Request %s to role %s was lost when storage was damaged. Ask again if it is still needed.", r.id(), role)}
		if _, err := asker.tellAsker(ctx, r, notice, rand.Text()); errors.Is(err, message.Conflict) {
			continue // it has its answer
		} else if err != nil {
			c.opts.Log.Warn("an asker was not told of a lost request", "id", r.id(), "err", err) // its receipt still says so
		}
		if err := asker.withdraw(ctx, r, word{Says: message.Failed}); err != nil {
			return "", err
		}
		open++
	}
	return fmt.Sprintf("role %s lost open requests (%d known, whose askers were told) or dead letters", role, open), nil
}

// recoverDirectory enters again every name that has a stream or a post. It also writes each card anew,
// since a running sidecar passes over a card that is older than the one that it has.
func (c *Conn) recoverDirectory(ctx context.Context, streams []string) error {
	cards, err := c.Cards(ctx, nil)
	register := func(kind message.Kind, names ...string) {
		for _, name := range names {
			if err == nil {
				_, err = c.Register(ctx, kind, name)
			}
		}
	}
	register(message.Anycast, owners(streams, wire.RoleStream)...)
	register(FileStore, owners(streams, wire.FileStream)...)
	channels := map[string]bool{}
	for _, agent := range owners(streams, wire.MailStream) {
		for channel := range cards[agent].Channels {
			channels[channel] = true
		}
		if err == nil {
			_, err = c.put(ctx, wire.Entry(wire.AgentEntry, agent), cards[agent])
		}
	}
	var posts jetstream.StreamInfo
	err = cmp.Or(err, c.api(ctx, wire.Info(wire.Posts), map[string]string{"subjects_filter": wire.Post("*", "*")}, &posts))
	for subject := range posts.State.Subjects {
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
func (c *Conn) raiseFloor(ctx context.Context, by uint64) error {
	directory, err := c.info(ctx, wire.Directory)
	if err != nil {
		return err
	}
	floor, _ := strconv.ParseUint(directory.Config.Metadata[wire.FloorKey], 10, 64)
	directory.Config.Metadata[wire.FloorKey] = wire.Token(floor + by)
	_, err = c.js.UpdateStream(ctx, directory.Config)
	return err
}
