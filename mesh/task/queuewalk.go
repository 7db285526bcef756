package task

import (
	"context"
	"errors"
	"slices"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// queueWalk reads a role's queue from its head. Requests that are over leave the queue one
// sync at a time, so holders store where long runs of them are, and later walks jump over those.
type queueWalk struct {
	c    *Client
	role string
	// after is the place reached, and pending counts the requests behind it.
	after   uint64
	pending int
	pages   int
	over    EndedRuns
	// passed counts the requests that this walk has added to over.
	passed int
}

// EndedRuns is stored in the claims stream under request 0, which no request has.
type EndedRuns struct {
	Spans feed.Spans `msgpack:"spans"`
	// Seq and Time, in Unix nanoseconds, are those of the last request in Spans. Unless the queue still has
	// that very request the record is void, so a queue that was put back from an older copy loses nothing by it.
	Seq  uint64 `msgpack:"seq"`
	Time int64  `msgpack:"time"`
}

// Schema implements wire.Record.
func (EndedRuns) Schema() wire.Schema { return wire.OverRunsSchema }

// The first page is all that most walks need.
const (
	firstPage = 32
	laterPage = 512
)

// next visits a page of requests. visit reports whether one is over and still queued.
func (w *queueWalk) next(ctx context.Context, visit func(Offer) bool) error {
	n := firstPage
	if w.pages++; w.pages == 2 {
		if err := w.recall(ctx); err != nil {
			return err
		}
	} else if w.pages > 2 {
		n = laterPage
	}
	before := w.over.Spans.Skip(w.after)
	page, err := w.c.feeds.Fetch(ctx, feed.Requests(w.role), before, n, store.PageBytes)
	if err != nil {
		return err
	}
	reqs := make([]Ref, len(page.Records))
	for i, r := range page.Records {
		reqs[i] = Ref{w.role, r.From, r.Seq}
	}
	all, err := w.c.Statuses(ctx, reqs...)
	if err != nil {
		return err
	}
	for i, r := range page.Records {
		if visit(Offer{r, all[i]}) && !w.over.Spans.Has(r.Seq) {
			if w.passed++; r.Seq > w.over.Seq {
				w.over.Seq, w.over.Time = r.Seq, r.Time.UnixNano()
			}
			w.over.Spans.Add(before, r.Seq)
		}
		before = r.Seq
	}
	w.after, w.pending = page.Last, page.Pending
	return nil
}

// recall adds the newest runs that any holder has stored.
func (w *queueWalk) recall(ctx context.Context) error {
	var runs EndedRuns
	// They come oldest first.
	err := w.c.store.LastOfEach(ctx, wire.Claims, []string{wire.Claim(w.role, "0", "*")}, func(s store.Message) {
		if next := (EndedRuns{}); wire.Decode(s.Data, &next) == nil {
			runs = next
		}
	})
	if err != nil || runs.Seq == 0 {
		return err
	}
	last, err := w.c.feeds.At(ctx, feed.Requests(w.role), runs.Seq)
	if errors.Is(err, message.NotFound) {
		return nil
	} else if err != nil || last.Time.UnixNano() != runs.Time {
		return err
	}
	for _, sp := range runs.Spans {
		w.over.Spans.Add(sp.After, min(sp.UpTo, runs.Seq))
	}
	if runs.Seq > w.over.Seq {
		w.over.Seq, w.over.Time = runs.Seq, runs.Time
	}
	return nil
}

// remember stores the long runs, if the walk has found enough that is new. It takes a holder's credential.
func (w *queueWalk) remember(ctx context.Context) {
	if w.passed < 2*firstPage {
		return
	}
	runs := w.over
	runs.Spans = slices.DeleteFunc(runs.Spans, func(sp feed.Span) bool { return sp.UpTo-sp.After < firstPage })
	if _, err := w.c.store.Put(ctx, wire.Claim(w.role, "0", w.c.store.Agent()), runs); err != nil {
		w.c.store.Log.Debug("the ended requests will be read again", "role", w.role, "err", err)
	}
}
