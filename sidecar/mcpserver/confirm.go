package mcpserver

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/meshmail/meshmail/tools/meshtools"
)

// A model cannot ack. What an answer showed is confirmed once the host has
// taken all of it from the pipe and then proves alive: by a request, by a hook,
// or by outliving it. Otherwise it is released, and comes back.
const (
	outlive = 2 * time.Second
	// abandonAfter is how long an answer may lie unread and still hold its messages.
	abandonAfter = 10 * time.Second
	// checkEvery paces the checks, which run only while an answer is unconfirmed.
	checkEvery = 100 * time.Millisecond
)

// answer is a response that leased messages, or used up warnings that are given once.
type answer struct {
	id jsonrpc.ID
	// toolUse is the host's own id for the call, if it gave one.
	toolUse   string
	session   meshtools.Session
	ids, told []string
	// ready is when it was ready to write, and taken when it was first seen to have been read.
	ready, taken time.Time
	// end is the output's length after it, and 0 until written is closed.
	end     int64
	written chan struct{}
}

// release has what the answer showed come again. Its warnings do too, unless the host has taken them.
func (a *answer) release(ctx context.Context, tried bool) {
	if !tried {
		a.session.Inbox.Note(a.told...)
	}
	a.session.Reader.Release(context.WithoutCancel(ctx), a.ids, 0, tried)
}

// verdict is what becomes of an unconfirmed answer.
type verdict int

const (
	keep verdict = iota
	confirm
	release
)

// onRequest is the verdict when the host has just given a sign of life.
func (a *answer) onRequest() verdict {
	if a.taken.IsZero() {
		return keep
	}
	return confirm
}

// onCheck is the verdict when only time has passed.
func (a *answer) onCheck(now time.Time, hostGone bool) verdict {
	switch {
	case hostGone, a.taken.IsZero() && now.Sub(a.ready) >= abandonAfter:
		return release
	case !a.taken.IsZero() && now.Sub(a.taken) >= outlive:
		return confirm
	}
	return keep
}

// onCancel is the verdict when the host cancels the call after its answer was ready.
// A host drops the answer to a call that it has cancelled, but some also cancel
// calls that succeeded, so what counts is which came first. An answer that was
// taken promptly, and only just now, leaves that in doubt.
func (a *answer) onCancel(now time.Time) (v verdict, doubt bool) {
	justTaken := a.taken.Equal(now)
	if a.taken.IsZero() || justTaken && now.Sub(a.ready) > 2*checkEvery {
		return release, false
	}
	return keep, justTaken
}

// settle applies judge to every unconfirmed answer. The caller must then store
// the confirmations: a read can do that with its own write.
func (c *connection) settle(ctx context.Context, judge func(a *answer, now time.Time) verdict) {
	c.settling.Lock()
	defer c.settling.Unlock()
	c.mu.Lock()
	answers := slices.Clone(c.unconfirmed)
	c.mu.Unlock()
	if len(answers) == 0 {
		return
	}
	// A quick host can read an answer and respond before the write has been counted.
	for _, a := range answers {
		select {
		case <-a.written:
		case <-time.After(checkEvery - time.Since(a.ready)):
		}
	}
	taken, now := c.out.taken(), time.Now()
	verdicts := map[*answer]verdict{}
	c.mu.Lock()
	for _, a := range answers {
		if a.taken.IsZero() && a.end != 0 && a.end <= taken {
			a.taken = now
		}
		verdicts[a] = judge(a, now)
	}
	c.unconfirmed = slices.DeleteFunc(c.unconfirmed, func(a *answer) bool { return verdicts[a] != keep })
	c.mu.Unlock()
	for _, a := range answers {
		switch verdicts[a] {
		case confirm:
			c.window.Confirming(a.ids)
			_, _ = a.session.Inbox.Confirm(ctx, a.ids) // on failure the mail comes back
			c.inbox.Store(a.session.Inbox)
		case release:
			// A request that a host took and died of has used up a try.
			a.release(ctx, !a.taken.IsZero() && c.hostGone())
		}
	}
}

// alive confirms the answers that the host has taken.
func (c *connection) alive(ctx context.Context) {
	c.settle(ctx, func(a *answer, _ time.Time) verdict {
		if c.ended.Err() != nil {
			return keep
		}
		return a.onRequest()
	})
}

// cancelAnswer takes in a cancellation that came after its call's answer was ready.
func (c *connection) cancelAnswer(ctx context.Context, id jsonrpc.ID) {
	var doubted []string
	c.settle(ctx, func(a *answer, now time.Time) verdict {
		if a.id != id {
			return keep
		}
		v, doubt := a.onCancel(now)
		if doubt {
			doubted = a.ids
		}
		return v
	})
	if len(doubted) > 0 {
		c.window.Cancelled(doubted)
	}
}

// hostGone also watches the parent process, since a dead host's children can keep its pipes open.
func (c *connection) hostGone() bool {
	return c.ended.Err() != nil || int64(os.Getppid()) != c.parent.Load()
}

// follow starts to check on an answer. It needs mu.
func (c *connection) follow(a *answer) {
	a.ready, a.written = time.Now(), make(chan struct{})
	if c.unconfirmed = append(c.unconfirmed, a); !c.checking {
		c.checking = true
		time.AfterFunc(checkEvery, c.check)
	}
}

func (c *connection) check() {
	c.settle(c.ended, func(a *answer, now time.Time) verdict { return a.onCheck(now, c.hostGone()) })
	c.store(c.ended)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.checking = len(c.unconfirmed) > 0; c.checking {
		time.AfterFunc(checkEvery, c.check)
	}
}

// store puts confirmations on the broker. If that is away, the inbox does once it is back.
func (c *connection) store(ctx context.Context) {
	if in := c.inbox.Load(); in != nil {
		_ = in.Save(ctx)
	}
}
