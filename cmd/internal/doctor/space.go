package doctor

import (
	"context"
	"fmt"
	"slices"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/observe"
	"github.com/meshmail/meshmail/mesh/task"
)

func (d *doctor) space(ctx context.Context, o *observe.Observer) {
	if o.All {
		if used, err := o.Directory.InUse(ctx); err == nil && !used {
			d.find(Note, "space", d.command("status"), "space %s has no agents yet", d.Space)
			return
		}
		d.streams(ctx, o)
	}
	s, err := o.Snapshot(ctx)
	if err != nil {
		d.find(Problem, "broker", startNode, "space %s cannot be read: %v", d.Space, err)
		return
	}
	before := len(d.findings)
	for _, a := range s.Agents {
		d.agent(a, s)
	}
	for _, q := range s.Queues {
		d.queue(q, s)
	}
	if !o.All {
		d.find(Note, "mailboxes", "meshmail doctor --space "+d.Space+elsewhere, "an invitation cannot see the mail that waits for agents that are not running")
	} else if len(d.findings) == before {
		d.find(OK, "mailboxes", "", "nothing has waited over %s among the %s of space %s", d.Stalled, framing.Plural(len(s.Agents), "agent"), d.Space)
	}
}

func (d *doctor) agent(a observe.Agent, s observe.Snapshot) {
	if a.Status == directory.NotAnswering {
		d.find(Problem, "mailboxes", d.resumeCommand(a.Name), "%s is connected and does not answer: its process is suspended, or its machine is asleep", a.Name)
		return
	}
	if a.Online && a.Status == "paused" {
		d.find(Problem, "workers", d.command("roster"), "%s takes no requests until this is put right: %s", a.Name, a.Activity)
	}
	waited := s.Now.Sub(a.Oldest)
	if a.Unread == 0 || waited < d.Stalled {
		return
	}
	level, why, mend := Problem, "", d.command("inbox", "--as", a.Name, "--peek")
	switch {
	case !a.Online:
		why, mend = "it is not running: start it, or if it is gone for good, forget it", d.command("forget", a.Name)
	case a.Slowed:
		why = "the loop guard is delaying its wakes: type a prompt in its window"
	case !a.Wakes:
		why = "nothing will wake it: type a prompt in its window"
	default:
		level, why = Note, "it was told, and has not read: it is "+a.Status
	}
	d.find(level, "mailboxes", mend, "%s has %d unread, the oldest for %s, and %s", a.Name, a.Unread, framing.Age(waited), why)
}

func (d *doctor) queue(q observe.Queue, s observe.Snapshot) {
	if dead := len(q.Dead) + q.MoreDead; dead > 0 {
		d.find(Problem, "requests", d.command("web"), "role %s has %s to retry or discard", q.Role, framing.Plural(dead, "dead letter"))
	}
	i := slices.IndexFunc(q.Open, func(r task.Request) bool { return r.State == mail.Stored })
	if i < 0 || s.Now.Sub(q.Open[i].Time) < d.Stalled {
		return
	}
	why := "no holder is online"
	if len(q.Holders) > 0 {
		why = "its holders are busy, paused or have declined it"
	}
	d.find(Problem, "requests", d.command("worker", "--role", q.Role), "request %s from %s has waited %s for role %s, and %s",
		q.Open[i].ID, q.Open[i].From, framing.Age(s.Now.Sub(q.Open[i].Time)), q.Role, why)
}

// resumeCommand returns a command for an agent whose process is silent.
func (d *doctor) resumeCommand(agent string) string {
	if pid := d.Home.HolderPID(d.Space, agent); pid != 0 {
		return fmt.Sprint("kill -CONT ", pid)
	}
	return d.command("roster") + "    # the broker drops it within half a minute"
}
