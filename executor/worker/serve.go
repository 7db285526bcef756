package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/meshmail/meshmail/executor/cli"
	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
)

const (
	// AnswerName names the attachment that holds an answer too long for its reply.
	AnswerName = "answer.md"
	longAnswer = 24_000
	// maxAttached is how much of a request's attachments goes into a prompt.
	maxAttached = 1 << 20
)

// serve takes one request to its reply, or hands it back. The request stays
// leased and unconfirmed meanwhile, so a restart takes it up again at once.
func (w *worker) serve(worker context.Context, it message.Item, costLimit float64, refused error) {
	ctx, cancel := context.WithCancel(worker)
	defer cancel()
	defer context.AfterFunc(w.sidecar.Inbox.Holding(it.MessageID()), cancel)()
	handBack := func() { w.reader.Release(context.WithoutCancel(ctx), []string{it.ID}, 0, false) }
	if refused != nil {
		if !errors.Is(refused, cli.ErrBudgetSpent) {
			w.pause(refused)
		}
		handBack()
		return
	}
	req := w.Template
	req.Depth, req.MaxCostUSD = max(it.Depth, req.Depth), costLimit
	var result cli.Result
	var err error
	if req.Task, err = w.task(ctx, it); err == nil {
		result, err = w.Executor.RunInTurn(ctx, req)
	}
	unable := cannotServe(err)
	if err := w.ledger.end(result.Usage, !unable); err != nil {
		w.Sidecar.Log.Warn("the day's spending was not stored", "err", err)
	}
	switch {
	case unable:
		w.pause(err)
		handBack()
	case err != nil && ctx.Err() != nil:
		handBack()
	default:
		w.pause(nil)
		w.reply(ctx, it, result, err)
	}
	if err := w.sidecar.Conn.Directory.UpdateCard(worker, func(card *directory.Card) { card.Spent = w.ledger.spent() }); err != nil {
		w.Sidecar.Log.Debug("the day's spending was not shown", "err", err)
	}
}

// cannotServe reports whether a failure is this worker's and not the request's, so that another worker may do better.
func cannotServe(err error) bool {
	return errors.Is(err, cli.ErrUnavailable) && !errors.Is(err, cli.ErrTooDeep) ||
		errors.Is(err, cli.ErrRateLimited) || errors.Is(err, message.Unreachable)
}

// task returns a request's whole text, with its attachments as framed data.
func (w *worker) task(ctx context.Context, it message.Item) (string, error) {
	if it.Part != nil {
		whole, err := w.sidecar.Conn.History.Lookup(ctx, it.ID)
		if it = whole.Item; err != nil {
			return "", err
		}
	}
	task, room := it.Text, maxAttached
	for _, a := range it.Attachments {
		text, err := w.sidecar.Artifacts.Text(ctx, a.ID, room)
		if err != nil {
			return "", fmt.Errorf("an attachment cannot go into the prompt, which takes 1 MiB of text: %w", err)
		}
		task, room = task+fmt.Sprintf("\n\nAttached, named %q:\n%s", framing.Line(a.Name), framing.Body(text)), room-len(text)
	}
	return task, nil
}

// reply keeps trying while the request is held: the work is paid for.
func (w *worker) reply(ctx context.Context, it message.Item, result cli.Result, failure error) {
	where := w.Template.CLI
	if w.Template.Tools.Writes() {
		machine, _ := os.Hostname()
		where += " on " + machine + " in " + w.Template.Dir
	}
	where = strings.ToValidUTF8(where[:min(len(where), message.MaxWhere)], "")
	d := mail.Draft{Text: strings.ToValidUTF8(result.Text, "\ufffd"), Cost: &message.Cost{Tokens: result.Tokens(), USD: result.CostUSD, Where: where}}
	if failure != nil {
		d.Text, d.Outcome = framing.Clip(framing.Line(failure.Error()), message.MinBudget), message.Failed
	}
	d.Text = cmp.Or(d.Text, "Done, with no words.")
	for once := context.WithoutCancel(ctx); ; sleep(ctx, time.Second) {
		err := w.attachIfLong(once, &d)
		if err == nil {
			_, err = w.sidecar.Conn.Reply(once, it, d)
		}
		if err != nil {
			w.Sidecar.Log.Warn("a reply was not sent", "id", it.ID, "err", err)
		}
		if err == nil || errors.Is(err, message.Conflict) || ctx.Err() != nil {
			w.sidecar.Inbox.Forget(it.MessageID())
			return
		}
	}
}

func (w *worker) attachIfLong(ctx context.Context, d *mail.Draft) error {
	if len(d.Text) <= longAnswer {
		return nil
	}
	info, err := w.sidecar.Artifacts.Put(ctx, AnswerName, strings.NewReader(d.Text))
	if err == nil {
		d.Attachments, err = w.sidecar.Artifacts.Attach(ctx, []string{info.ID})
	}
	if err == nil {
		d.Text = framing.Preview(d.Text, info.ID, longAnswer/6)
	}
	return err
}
