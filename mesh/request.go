package mesh

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

const (
	// RenewEvery is how often a live claim is renewed.
	RenewEvery = 1500 * time.Millisecond
	// claimLife is how long a claim stands without renewal.
	claimLife = 6 * time.Second
)

// What a holder may say of a request, beside an outcome.
const (
	held   message.Outcome = "held"
	handed message.Outcome = "handed back"
)

// word is a record in the claims stream.
type word struct {
	Says  message.Outcome `msgpack:"says"`
	Tries int             `msgpack:"tries,omitempty"`
	// Since is when the claim was made, in Unix milliseconds; renewals keep it.
	Since int64 `msgpack:"since,omitempty"`
	// Seen says that the holder's host confirmed the request.
	Seen bool `msgpack:"seen,omitempty"`
	// Pause keeps a request that was handed back from its last holder for a while.
	Pause time.Duration `msgpack:"pause,omitempty"`
	// By is who ended the request, when its asker records an ending that the holder did not.
	By string `msgpack:"-" added:"by"`
}

// request names an anycast request.
type request struct {
	role, asker string
	seq         uint64
}

func requestOf(it message.Item) (request, error) {
	ref, err := message.ParseID(it.MessageID())
	return request{it.Role, it.From, ref.Seq}, err
}

func (r request) id() string { return Requests(r.role).store.ID(r.seq) }

// answers matches the one mail that ends the request, whoever sends it.
func (r request) answers() string { return wire.Answer(r.asker, r.role, wire.Token(r.seq), "*") }

// standing is where a request stands, from all that has been said of it.
type standing struct {
	word                         // the newest word of any holder
	by                 string    // who said it
	at                 time.Time // and when
	revision           uint64
	holders, decliners []string

	end   message.Outcome // empty while the request is open
	endBy string
	endAt time.Time
	// unrecorded says that the ending is known only from the asker's mailbox.
	unrecorded bool
}

func (s standing) claimed(now time.Time) bool {
	return s.end == "" && s.Says == held && now.Before(s.at.Add(claimLife))
}

var ends = []message.Outcome{message.Done, message.Failed, message.Dead, message.Expired, message.Cancelled}

// recorded returns the standing of each request, in order, as the claims stream has it.
func (c *Conn) recorded(ctx context.Context, reqs ...request) ([]standing, error) {
	type place struct {
		role string
		seq  uint64
	}
	all := make([]standing, len(reqs))
	index := make(map[place]int, len(reqs))
	var filters []string
	for i, r := range reqs {
		index[place{r.role, r.seq}] = i
		filters = append(filters, wire.Claim(r.role, wire.Token(r.seq), "*"), wire.Withdrawal(r.role, wire.Token(r.seq), r.asker))
	}
	return all, c.lastOfEach(ctx, wire.Claims, filters, func(m stored) {
		role, token := wire.FromEnd(m.subject, 2), wire.FromEnd(m.subject, 1)
		seq, _ := strconv.ParseUint(token, 10, 64)
		s := &all[index[place{role, seq}]]
		var w word
		if wire.Decode(m.data, &w) != nil {
			w = word{}
		}
		// An answer outranks a withdrawal that crossed it.
		if rank := slices.Index(ends, w.Says); rank >= 0 && (s.end == "" || rank < slices.Index(ends, s.end)) {
			s.end, s.endBy, s.endAt = w.Says, m.publisher(), m.time
			if message.ValidName(w.By) {
				s.endBy = w.By
			}
		}
		if w.Says == message.Declined {
			s.decliners = append(s.decliners, m.publisher())
		}
		if m.subject != wire.Claim(role, token, m.publisher()) {
			return
		}
		if s.holders = append(s.holders, m.publisher()); m.seq > s.revision {
			s.word, s.by, s.at, s.revision = w, m.publisher(), m.time, m.seq
		}
	})
}

// standing is recorded for one request. An asker also looks in its mailbox, since the mail
// that ends a request is stored first, and its sender may have died before recording it.
func (c *Conn) standing(ctx context.Context, r request) (standing, error) {
	all, err := c.recorded(ctx, r)
	s := all[0]
	if err != nil || r.asker != c.Agent() || s.end != "" && s.end != message.Cancelled {
		return s, err
	}
	mailbox := Mailbox(r.asker)
	mail, err := c.last(ctx, mailbox.stream, r.answers())
	if mail.seq != 0 {
		how := cmp.Or(c.record(mailbox, mail).Outcome, message.Failed)
		s.end, s.endBy, s.endAt, s.unrecorded = how, mail.publisher(), mail.time, how != s.end
	}
	return s, err
}

// settledStanding is standing for an asker. It records an ending that only the mailbox has, for holders and onlookers.
func (c *Conn) settledStanding(ctx context.Context, r request) (standing, error) {
	s, err := c.standing(ctx, r)
	if err == nil && s.unrecorded {
		err = c.withdraw(ctx, r, word{Says: s.end, By: s.endBy})
	}
	return s, err
}

// latelyClaimed returns the requests to a role that may have a live claim.
func (c *Conn) latelyClaimed(ctx context.Context, role string) (map[uint64]bool, error) {
	claimed, since := map[uint64]bool{}, c.Now().Add(-claimLife)
	return claimed, c.each(ctx, wire.Claims, query{Since: &since, Filter: wire.Claim(role, "*", "*")}, func(m stored) {
		seq, _ := strconv.ParseUint(wire.FromEnd(m.subject, 1), 10, 64)
		claimed[seq] = true
	})
}

// over is the error for acting on a request that has ended.
func (s standing) over(r request) error {
	how := map[message.Outcome]string{
		message.Done: "was answered by " + s.endBy, message.Failed: "was answered, as failed, by " + s.endBy,
		message.Dead: "used up its tries", message.Expired: "has expired", message.Cancelled: "was cancelled by " + s.endBy,
	}
	return message.Conflict.Errorf("request %s %s, so nothing was done", r.id(), how[s.end])
}

func (c *Conn) nudge(role string) {
	_ = c.nc.Publish(wire.Nudge(role), nil) // holders look again after a reconnect anyway
}
