package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/inbox/internal/machine"
	"github.com/meshmail/meshmail/mesh/message"
)

// result ends a job that succeeded.
type result func(*machine.Machine)

// perform does a job's I/O.
func (in *Inbox) perform(ctx context.Context, job machine.Job) (result, error) {
	switch job := job.(type) {
	case machine.Load:
		position, revision, err := in.conn.Feeds.LoadPosition(ctx, in.conn.Agent())
		return func(m *machine.Machine) { job.Done(m, position, revision) }, err
	case machine.Save:
		revision, err := in.conn.Feeds.SavePosition(ctx, job.Position, job.Revision)
		if errors.Is(err, message.Conflict) {
			time.Sleep(time.Millisecond) // the Load that follows may meet a replica that lags
		}
		return func(m *machine.Machine) { job.Done(m, revision) }, err
	case machine.Check:
		return in.check(ctx, job)
	case machine.Fetch:
		return in.fetch(ctx, job)
	case machine.Seek:
		page, err := in.conn.Feeds.Fetch(ctx, job.Feed, job.After, job.N, job.MaxBytes)
		return func(m *machine.Machine) { job.Done(m, page, time.Now()) }, err
	case machine.Count:
		n, err := in.conn.Feeds.CountPosts(ctx, job.Channel, job.Spans)
		return func(m *machine.Machine) { job.Done(m, n) }, err
	case machine.Survey:
		return in.survey(ctx, job)
	case machine.Take:
		return func(m *machine.Machine) { job.Done(m) }, in.take(ctx, job)
	}
	return nil, fmt.Errorf("the inbox cannot do a %T", job)
}

func (in *Inbox) check(ctx context.Context, job machine.Check) (result, error) {
	extent, err := in.conn.Feeds.Extent(ctx, job.Feed)
	if err != nil {
		return nil, err
	}
	verdict, err := job.Judge(extent, func(seq uint64) (time.Time, error) { return in.conn.Feeds.StoredAt(ctx, job.Feed, seq) })
	if err == nil && verdict.Backwards {
		in.opts.Log.Warn("a stream has gone backwards, and is read again from where it is unchanged", "last", extent.Last, "unchanged", verdict.Keep)
		defer in.scheduleMaintenance()
		if job.Feed == feed.Posts("*", "*") {
			err = in.conn.Directory.UpdateCard(ctx, verdict.Lower)
		}
	}
	return func(m *machine.Machine) { job.Done(m, verdict, time.Now()) }, err
}

func (in *Inbox) fetch(ctx context.Context, job machine.Fetch) (result, error) {
	page, err := in.conn.Feeds.Fetch(ctx, job.Feed, job.After, job.N, job.MaxBytes)
	if err == nil && page.Pending == 0 && page.Last < job.End {
		// Nothing more is there to mark the end, so only the leader can say that this is it.
		var empty bool
		if empty, err = in.conn.Feeds.Empty(ctx, job.Feed, page.Last, job.End); empty {
			page.Last = job.End
		}
	}
	var extent feed.Extent
	if err == nil && job.Skips(page) {
		extent, err = in.conn.Feeds.Extent(ctx, job.Feed)
	}
	for _, r := range page.Records {
		in.logJunk(r)
	}
	return func(m *machine.Machine) { job.Done(m, page, extent.First, time.Now()) }, err
}

func (in *Inbox) logJunk(r feed.Record) {
	if r.Fault != nil && !errors.Is(r.Fault, feed.ErrNewer) {
		in.opts.Log.Warn("junk was set aside", "id", r.ID, "from", r.From) // the fault can quote it
	}
}

func (in *Inbox) survey(ctx context.Context, job machine.Survey) (result, error) {
	var newer []string
	view, err := in.conn.Tasks.Survey(ctx, job.Role, func(r feed.Record) (skip bool) {
		if errors.Is(r.Fault, feed.ErrNewer) {
			newer = append(newer, r.ID)
		}
		return slices.Contains(job.Held, r.ID) || len(in.opts.From) > 0 && !slices.Contains(in.opts.From, r.From)
	})
	return func(m *machine.Machine) { job.Done(m, view, newer) }, err
}
