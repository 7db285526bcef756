package mesh

import (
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
}

func (s standing) claimed(now time.Time) bool {
	return s.end == "" && s.Says == held && now.Before(s.at.Add(claimLife))
}

var ends = []message.Outcome{message.Done, message.Failed, message.Dead, message.Expired, message.Cancelled}

// standings returns the standing of each request, in order.
func (c *Conn) standings(ctx context.Context, reqs ...request) ([]standing, error) {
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

func (c *Conn) standing(ctx context.Context, r request) (standing, error) {
	all, err := c.standings(ctx, r)
	return all[0], err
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
