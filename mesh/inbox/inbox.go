// Package inbox is an agent's buffer between the broker and its readers. The backlog stays
// on the broker, and only what the next answers need is held here:
//
//	in := inbox.New(conn, inbox.Options{Render: framing.Inbox})
//	reader := in.NewReader()
//	answer, err := reader.Read(ctx, inbox.Query{Budget: message.DefaultBudget})
//	acked, err := in.Ack(ctx, message.IDs(answer.Shown))
//
// Package machine makes every decision. This package is its driver: it does the I/O, keeps the time and holds the lock.
package inbox

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/inbox/internal/machine"
	"github.com/meshmail/meshmail/mesh/message"
)

// The machine's types that callers meet.
type (
	// Query is one read.
	Query = machine.Query
	// Answer is what a read shows.
	Answer = machine.Answer
	// State is the inbox in figures.
	State = machine.Summary
	// Counts is a number of messages by rank.
	Counts = machine.Counts
	// Activity counts events, for deciding when to wake.
	Activity = machine.Activity
)

// Options configures an Inbox.
type Options struct {
	// Roles are the queues that reads take requests from.
	Roles []string
	// From, unless empty, limits whose requests are taken.
	From []string
	// Claims is how many requests the agent holds at once. Zero means one.
	Claims int
	// Idle is how long a claim outlives its host's last call. Zero means 30 minutes.
	Idle time.Duration
	// Render turns what waits into an answer that fits. It is framing.Inbox.
	Render func(message.Selection) message.Answer
	Log    *slog.Logger
}

// Inbox is safe for concurrent use.
type Inbox struct {
	conn *mesh.Conn
	opts Options

	// life ends as Close begins. Jobs go on until it is done, since it stores the position.
	life, jobs   context.Context
	end, endJobs context.CancelFunc
	workers      sync.WaitGroup
	running      sync.WaitGroup
	maintenance  maintenance
	deadlines    deadlines // used by Open, and then by maintain
	touched      atomic.Int64
	readers      atomic.Int64

	// opening is held while the inbox opens, and following while it takes in a new card.
	opening   chan struct{}
	opened    atomic.Bool
	following sync.Mutex
	watch     *feed.Watch
	followed  map[string]bool

	// mu guards the rest, and is never held across I/O.
	mu         sync.Mutex
	machine    *machine.Machine
	claims     map[string]*claim
	reconnects uint64
	alarm      *time.Timer
	alarmAt    time.Time
	// changed is closed when there may be something new to show, and progressed when a job ends.
	changed, progressed chan struct{}
}

// New returns an inbox that stays off the broker until Open or its first use.
func New(conn *mesh.Conn, opts Options) *Inbox {
	opts.Idle, opts.Log = cmp.Or(opts.Idle, 30*time.Minute), cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	in := &Inbox{
		conn: conn, opts: opts, opening: make(chan struct{}, 1), followed: map[string]bool{}, claims: map[string]*claim{},
		changed: make(chan struct{}), progressed: make(chan struct{}), maintenance: maintenance{wanted: make(chan struct{}, 1)},
		machine: machine.New(machine.Config{Agent: conn.Agent(), Roles: opts.Roles, Claims: cmp.Or(opts.Claims, 1), Clustered: conn.Clustered(), Render: opts.Render}),
	}
	in.life, in.end = context.WithCancel(context.Background())
	in.jobs, in.endJobs = context.WithCancel(context.Background())
	in.deadlines = deadlines{
		conn: conn, log: opts.Log, again: in.scheduleMaintenance,
		settled: func() (places feed.Spans) { in.do(func(m *machine.Machine) { places = m.Settled() }); return places },
		settle:  func(after, upTo uint64) { in.do(func(m *machine.Machine) { m.Settle(after, upTo) }) },
	}
	in.Touch()
	return in
}

// Open loads the read position and starts to follow the broker. Posts stored before it are replay.
func (in *Inbox) Open(ctx context.Context) error {
	if in.opened.Load() {
		return nil
	}
	select {
	case in.opening <- struct{}{}:
		defer func() { <-in.opening }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if in.opened.Load() {
		return nil
	}
	if err := in.startWatching(); err != nil {
		return err
	}
	if err := in.call(ctx, (*machine.Machine).Verify); err != nil {
		return err
	}
	in.deadlines.expire(ctx, true)
	if err := in.call(ctx, (*machine.Machine).Refresh); err != nil {
		return err
	}
	in.opened.Store(true)
	in.workers.Go(in.maintain)
	return nil
}

// Close stores the read position. With handBack it also frees the requests that the agent has seen, whose claims otherwise lapse.
func (in *Inbox) Close(ctx context.Context, handBack bool) error {
	in.do(func(*machine.Machine) { in.end() })
	in.workers.Wait()
	var seen, unseen []string
	in.do(func(m *machine.Machine) {
		for _, id := range m.Claims.Holding() {
			if !m.Claims.Seen(id) {
				unseen = append(unseen, id)
			} else if handBack {
				seen = append(seen, id)
			}
		}
	})
	in.handBack(ctx, seen, 0, true)
	in.handBack(ctx, unseen, 0, false)
	err := in.Save(ctx)
	in.do(func(*machine.Machine) { in.endJobs() })
	in.running.Wait()
	return err
}

// Touch notes that the host is alive, which keeps the agent's claims.
func (in *Inbox) Touch() { in.touched.Store(time.Now().UnixNano()) }

// Changed returns a channel that is closed when the inbox may next have something new to show.
func (in *Inbox) Changed() <-chan struct{} {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.changed
}

// Save returns once every change so far is on the broker. Callers that overlap share a write.
func (in *Inbox) Save(ctx context.Context) error { return in.call(ctx, (*machine.Machine).Store) }

// State returns a summary that reflects every send that returned before the call.
func (in *Inbox) State(ctx context.Context) (State, error) {
	if err := in.catchUp(ctx); err != nil {
		return in.KnownState(), err
	}
	return in.RecentState(ctx)
}

// RecentState is State for the news that has arrived so far. It asks the broker only if there is some.
func (in *Inbox) RecentState(ctx context.Context) (State, error) {
	err := in.Open(ctx)
	if err == nil {
		err = in.call(ctx, (*machine.Machine).Refresh)
	}
	return in.KnownState(), err
}

// KnownState returns the summary of what is known without asking the broker.
func (in *Inbox) KnownState() (s State) {
	in.do(func(m *machine.Machine) { s = m.Summary(time.Now()) })
	return s
}

// Note leaves warnings for the next read, in this process or a later one.
func (in *Inbox) Note(texts ...string) { in.do(func(m *machine.Machine) { m.Note(texts...) }) }

// catchUp returns once the machine has news of every send that returned before the call.
func (in *Inbox) catchUp(ctx context.Context) error {
	if err := in.Open(ctx); err != nil {
		return err
	}
	if in.conn.Clustered() { // where news takes its own way, and may not be here yet
		defer in.hear(feed.News{What: feed.PollDue})
	}
	return in.watch.Sync(ctx)
}
