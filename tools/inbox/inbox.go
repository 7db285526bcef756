// Package inbox is an agent's buffer between the broker and its readers:
// ranking, leases, parts, confirming and attention. The backlog stays on the
// broker, and only what the next answers need is held here. Start at
// [Reader.Read], then [Inbox.Ack].
package inbox

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/message"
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
	Log  *slog.Logger
}

// Inbox is safe for concurrent use.
type Inbox struct {
	conn *mesh.Conn
	opts Options

	life    context.Context
	end     context.CancelFunc
	workers sync.WaitGroup
	chores  chan struct{}
	touched atomic.Int64

	// turn is held, before mu, by whoever fetches into the buffer or reshapes it.
	turn      chan struct{}
	opened    atomic.Bool
	watch     *mesh.Watch
	deadlines deadlines

	saving   sync.Mutex
	revision uint64

	// mu guards the rest, and is never held across I/O.
	mu                       sync.Mutex
	position                 mesh.Position
	edits, saved             int
	mail, mentions, requests *lane
	channels                 map[string]*channel
	queues                   map[string]*queue
	entries                  map[string]*entry
	bytes                    int
	quiet                    mesh.Spans // quiet mail beyond the buffer
	newer                    map[string]bool
	recent                   recent
	cardStale                bool
	untilTrim                int
	activity                 Activity
	changed                  chan struct{}
}

// New returns an inbox that stays off the broker until Open or its first use.
func New(conn *mesh.Conn, opts Options) *Inbox {
	opts.Claims, opts.Idle = cmp.Or(opts.Claims, 1), cmp.Or(opts.Idle, 30*time.Minute)
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	in := &Inbox{
		conn: conn, opts: opts, turn: make(chan struct{}, 1), chores: make(chan struct{}, 1),
		channels: map[string]*channel{}, queues: map[string]*queue{}, entries: map[string]*entry{},
		newer: map[string]bool{}, changed: make(chan struct{}),
	}
	in.life, in.end = context.WithCancel(context.Background())
	in.mail = &lane{feed: mesh.Mailbox(conn.Agent()), track: in.position.Track(mesh.MailTrack)}
	in.mentions = &lane{feed: mesh.Mentions(conn.Agent()), track: in.position.Track("mentions")}
	in.requests = &lane{}
	due := in.position.Track("deadlines")
	in.deadlines = deadlines{conn: conn, log: opts.Log, again: in.kick}
	in.deadlines.settled = func() (s mesh.Spans) { in.locked(func() { s = slices.Clone(due.Done) }); return s }
	in.deadlines.settle = func(after, upTo uint64) {
		in.locked(func() {
			if due.Done.Skip(after) < upTo {
				due.Done.Add(after, upTo)
				in.edits++
			}
		})
	}
	for _, role := range opts.Roles {
		in.queues[role] = &queue{stale: true, track: in.roleTrack(role)}
	}
	in.Touch()
	return in
}

// Open loads the read position and starts to follow the broker. Posts stored
// before it are replay.
func (in *Inbox) Open(ctx context.Context) error {
	if in.opened.Load() {
		return nil
	}
	return in.withTurn(ctx, func() error {
		if in.opened.Load() {
			return nil
		}
		if err := in.open(ctx); err != nil {
			return err
		}
		in.opened.Store(true)
		in.workers.Go(in.keepHouse)
		return nil
	})
}

func (in *Inbox) open(ctx context.Context) (err error) {
	if err := in.reload(ctx); err != nil {
		return err
	}
	if in.conn.Clustered() {
		// It may have come from a replica that lags; writing it back finds that out.
		in.locked(func() { in.edits++ })
		if err := in.Save(ctx); err != nil {
			return err
		}
	}
	in.locked(func() {
		in.mail.stale, in.mentions.stale = true, true
		in.mail.cursor, in.mentions.cursor = in.mail.track.Done.Skip(0), in.mentions.track.Done.Skip(0)
	})
	if in.watch == nil {
		if in.watch, err = in.conn.Watch(in.life, watcher{in}, in.opts.Roles); err != nil {
			return err
		}
	}
	if err := in.followCard(ctx); err != nil {
		return err
	}
	in.deadlines.expire(ctx, true)
	return in.freshen(ctx)
}

// Close stores the read position. With handBack it also frees the requests that the agent has seen, whose claims otherwise lapse.
func (in *Inbox) Close(ctx context.Context, handBack bool) error {
	in.end()
	in.workers.Wait()
	var claimed []*entry
	var unread []*entry
	in.locked(func() {
		for _, e := range in.requests.entries {
			if !e.request.seen {
				unread = append(unread, e)
			} else if handBack {
				claimed = append(claimed, e)
			}
		}
	})
	in.handBack(ctx, claimed, 0, true)
	in.handBack(ctx, unread, 0, false)
	return in.Save(ctx)
}

// Touch notes that the host is alive, which keeps the agent's claims.
func (in *Inbox) Touch() { in.touched.Store(time.Now().UnixNano()) }

func (in *Inbox) withTurn(ctx context.Context, do func() error) error {
	select {
	case in.turn <- struct{}{}:
		defer func() { <-in.turn }()
		return do()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (in *Inbox) locked(do func()) {
	in.mu.Lock()
	defer in.mu.Unlock()
	do()
}

// Changed returns a channel that is closed when the inbox may next have something new to show.
func (in *Inbox) Changed() <-chan struct{} {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.changed
}

// signal needs mu.
func (in *Inbox) signal() {
	close(in.changed)
	in.changed = make(chan struct{})
}

func (in *Inbox) signalAfter(d time.Duration) { time.AfterFunc(d, func() { in.locked(in.signal) }) }

// Save returns once every edit so far is on the broker. Callers that overlap share a write.
func (in *Inbox) Save(ctx context.Context) error {
	var want int
	var done bool
	if in.locked(func() { want, done = in.edits, in.saved >= in.edits }); done {
		return nil
	}
	in.saving.Lock()
	defer in.saving.Unlock()
	for pause := time.Duration(0); ; pause += time.Millisecond {
		in.mu.Lock()
		if in.saved >= want {
			in.mu.Unlock()
			return nil
		}
		position, edits := in.position.Clone(), in.edits
		in.mu.Unlock()

		revision, err := in.conn.SavePosition(ctx, position, in.revision)
		if err == nil {
			in.revision = revision
			in.locked(func() { in.saved = edits })
			return nil
		}
		if !errors.Is(err, message.Conflict) {
			return err
		}
		time.Sleep(pause)
		if err := in.reload(ctx); err != nil {
			return err
		}
	}
}

// reload merges in the stored position, which another process under this name may have moved.
func (in *Inbox) reload(ctx context.Context) error {
	stored, revision, err := in.conn.LoadPosition(ctx, in.conn.Agent())
	if err != nil {
		return err
	}
	in.revision = revision
	in.locked(func() {
		in.position.Merge(stored)
		in.evict((*entry).cleared)
	})
	return nil
}
