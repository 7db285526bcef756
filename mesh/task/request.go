// Package task is the life of a request to a role. Its asker sends, cancels and expires it (asker.go, deadline.go). A holder of the
// role finds it (survey.go), claims it (claim.go) and answers it (holder.go). It ends once, with one mail to the asker.
//
//	queue, err := tasks.Survey(ctx, "reviewer", skip)
//	claim, err := tasks.Take(ctx, queue.Offers[0]) // then Renew it, until mesh.Conn.Reply ends it
package task

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
)

// Client is safe for concurrent use.
type Client struct {
	store     *store.Conn
	directory *directory.Client
	feeds     *feed.Client
	mail      *mail.Client
}

// New returns the client of a connection.
func New(conn *store.Conn, dir *directory.Client, feeds *feed.Client, sender *mail.Client) *Client {
	return &Client{store: conn, directory: dir, feeds: feeds, mail: sender}
}

const (
	// RenewEvery is how often a live claim is renewed.
	RenewEvery = 1500 * time.Millisecond
	// claimLife is how long a claim stands without renewal.
	claimLife = 6 * time.Second
)

// What a claim's record may hold, beside an ending.
const (
	Held   message.Outcome = "held"
	handed message.Outcome = "handed back"
)

// ClaimRecord is a record in the claims stream.
type ClaimRecord struct {
	Outcome message.Outcome `msgpack:"says"`
	Tries   int             `msgpack:"tries,omitempty"`
	// Since is when the claim was made, in Unix milliseconds; renewals keep it.
	Since int64 `msgpack:"since,omitempty"`
	// Seen says that the holder's host confirmed the request.
	Seen bool `msgpack:"seen,omitempty"`
	// Pause keeps a request that was handed back from its last holder for a while.
	Pause time.Duration `msgpack:"pause,omitempty"`
	// By is who ended the request, when its asker records an ending that the holder did not.
	By string `msgpack:"-" added:"by"`
}

// Schema implements wire.Record.
func (ClaimRecord) Schema() wire.Schema { return wire.ClaimSchema }

// Ref names an anycast request.
type Ref struct {
	Role, Asker string
	Seq         uint64
}

func requestOf(it message.Item) (Ref, error) {
	ref, err := message.ParseID(it.MessageID())
	return Ref{it.Role, it.From, ref.Seq}, err
}

func (r Ref) id() string { return feed.Requests(r.Role).Store.ID(r.Seq) }

// answers matches the one mail that ends the request, whoever sends it.
func (r Ref) answers() string { return wire.Answer(r.Asker, r.Role, wire.Token(r.Seq), "*") }

// Status is where a request stands, from all its records.
type Status struct {
	ClaimRecord                  // the newest of any holder
	by                 string    // who wrote it
	At                 time.Time // and when
	revision           uint64
	holders, decliners []string

	End   message.Outcome // empty while the request is open
	endBy string
	EndAt time.Time
	// unrecorded says that the ending is known only from the asker's mailbox.
	unrecorded bool
}

func (s Status) claimed(now time.Time) bool {
	return s.End == "" && s.Outcome == Held && now.Before(s.At.Add(claimLife))
}

var ends = []message.Outcome{message.Done, message.Failed, message.Dead, message.Expired, message.Cancelled}

// Statuses returns the status of each request, in order, as the claims stream has it.
func (c *Client) Statuses(ctx context.Context, reqs ...Ref) ([]Status, error) {
	type place struct {
		role string
		seq  uint64
	}
	all := make([]Status, len(reqs))
	index := make(map[place]int, len(reqs))
	var filters []string
	for i, r := range reqs {
		index[place{r.Role, r.Seq}] = i
		filters = append(filters, wire.Claim(r.Role, wire.Token(r.Seq), "*"), wire.Withdrawal(r.Role, wire.Token(r.Seq), r.Asker))
	}
	return all, c.store.LastOfEach(ctx, wire.Claims, filters, func(m store.Message) {
		role, token := wire.FromEnd(m.Subject, 2), wire.FromEnd(m.Subject, 1)
		seq, _ := strconv.ParseUint(token, 10, 64)
		s := &all[index[place{role, seq}]]
		var w ClaimRecord
		if wire.Decode(m.Data, &w) != nil {
			w = ClaimRecord{}
		}
		// An answer outranks a withdrawal that crossed it.
		if rank := slices.Index(ends, w.Outcome); rank >= 0 && (s.End == "" || rank < slices.Index(ends, s.End)) {
			s.End, s.endBy, s.EndAt = w.Outcome, m.Publisher(), m.Time
			if message.ValidName(w.By) {
				s.endBy = w.By
			}
		}
		if w.Outcome == message.Declined {
			s.decliners = append(s.decliners, m.Publisher())
		}
		if m.Subject != wire.Claim(role, token, m.Publisher()) {
			return
		}
		if s.holders = append(s.holders, m.Publisher()); m.Seq > s.revision {
			s.ClaimRecord, s.by, s.At, s.revision = w, m.Publisher(), m.Time, m.Seq
		}
	})
}

// status is Statuses for one request. An asker also looks in its mailbox, since the mail
// that ends a request is stored first, and its sender may have died before recording it.
func (c *Client) status(ctx context.Context, r Ref) (Status, error) {
	all, err := c.Statuses(ctx, r)
	s := all[0]
	if err != nil || r.Asker != c.store.Agent() || s.End != "" && s.End != message.Cancelled {
		return s, err
	}
	mailbox := feed.Mailbox(r.Asker)
	mail, err := c.store.Last(ctx, mailbox.Stream, r.answers())
	if mail.Seq != 0 {
		how := cmp.Or(c.feeds.Decode(mailbox, mail).Outcome, message.Failed)
		s.End, s.endBy, s.EndAt, s.unrecorded = how, mail.Publisher(), mail.Time, how != s.End
	}
	return s, err
}

// settledStatus is status for an asker. It records an ending that only the mailbox has, for holders and onlookers.
func (c *Client) settledStatus(ctx context.Context, r Ref) (Status, error) {
	s, err := c.status(ctx, r)
	if err == nil && s.unrecorded {
		err = c.withdraw(ctx, r, ClaimRecord{Outcome: s.End, By: s.endBy})
	}
	return s, err
}

// latelyClaimed returns the requests to a role that may have a live claim.
func (c *Client) latelyClaimed(ctx context.Context, role string) (map[uint64]bool, error) {
	claimed, since := map[uint64]bool{}, c.store.Now().Add(-claimLife)
	return claimed, c.store.Each(ctx, wire.Claims, store.Query{Since: &since, Filter: wire.Claim(role, "*", "*")}, func(m store.Message) {
		seq, _ := strconv.ParseUint(wire.FromEnd(m.Subject, 1), 10, 64)
		claimed[seq] = true
	})
}

// over is the error for acting on a request that has ended.
func (s Status) over(r Ref) error {
	how := map[message.Outcome]string{
		message.Done: "was answered by " + s.endBy, message.Failed: "was answered, as failed, by " + s.endBy,
		message.Dead: "used up its tries", message.Expired: "has expired", message.Cancelled: "was cancelled by " + s.endBy,
	}
	return message.Conflict.Errorf("request %s %s, so nothing was done", r.id(), how[s.End])
}

func (c *Client) nudge(role string) {
	_ = c.store.Signals.Send(wire.Nudge(role), "", nil) // holders look again after a reconnect anyway
}

var endStates = map[message.Outcome]mail.State{
	message.Done: mail.Replied, message.Failed: mail.Failed, message.Dead: mail.Failed, message.Cancelled: mail.Cancelled, message.Expired: mail.Expired,
}

// State is how far a request has got, which is Expired before anyone has recorded that.
func (s Status) State(now, expires time.Time) mail.State {
	switch {
	case s.End != "":
		return endStates[s.End]
	case s.claimed(now):
		return mail.Claimed
	case now.After(expires):
		return mail.Expired
	}
	return mail.Stored
}

// RequestReceipt fills in the receipt of a request.
func (c *Client) RequestReceipt(ctx context.Context, sent feed.Record, r *mail.Receipt) error {
	s, err := c.status(ctx, Ref{sent.Role, sent.From, sent.Seq})
	r.State, r.Decliners, r.Dead = s.State(c.store.Now(), sent.Expires), s.decliners, s.End == message.Dead
	switch {
	case s.End != "":
		r.Since = s.EndAt
		if s.End == message.Done || s.End == message.Failed {
			r.By = s.endBy
		}
	case r.State == mail.Claimed:
		r.Since, r.By = time.UnixMilli(s.Since).UTC(), s.by
	case r.State == mail.Expired:
		r.Since = sent.Expires
	}
	return err
}
