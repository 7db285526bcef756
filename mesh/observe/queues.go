package observe

import (
	"cmp"
	"context"
	"slices"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/mesh/task"
)

// Queue is one role's requests.
type Queue struct {
	Role string `json:"role"`
	// Holders are the role's agents that are online.
	Holders []string `json:"holders"`
	// Open is the oldest of the open requests, and Dead of the dead letters. More counts the rest.
	Open     []task.Request `json:"open"`
	Dead     []task.Request `json:"dead"`
	MoreOpen int            `json:"moreOpen"`
	MoreDead int            `json:"moreDead"`
}

// mostQueued is how many of each kind of request a Queue lists.
const mostQueued = 20

func (o *Observer) queues(ctx context.Context, agents []Agent) ([]Queue, error) {
	roles, err := o.roles(ctx)
	queues := make([]Queue, len(roles))
	for i := 0; i < len(roles) && err == nil; i++ {
		q := &queues[i]
		q.Role = roles[i]
		for _, a := range agents {
			if a.Online && slices.Contains(a.Roles, q.Role) {
				q.Holders = append(q.Holders, a.Name)
			}
		}
		if q.Open, q.MoreOpen, err = o.Tasks.Queued(ctx, q.Role, mostQueued); err != nil {
			break
		}
		err = o.Tasks.DeadLetters(ctx, q.Role, func(letter task.Request) {
			if len(q.Dead) < mostQueued {
				q.Dead = append(q.Dead, letter)
			} else {
				q.MoreDead++
			}
		})
	}
	return queues, err
}

// deadLetter finds one. It has no id if there is none.
func (o *Observer) deadLetter(ctx context.Context, role, id string) (found task.Request, err error) {
	roles, err := o.roles(ctx)
	if !slices.Contains(roles, role) {
		return found, cmp.Or(err, message.NotFound.Errorf("the requests of role %s are not to be seen from here", message.Quote(role)))
	}
	err = o.Tasks.DeadLetters(ctx, role, func(letter task.Request) {
		if letter.ID == id {
			found = letter
		}
	})
	return found, err
}

// Retry sends a dead letter again in its asker's name, so that the asker gets the reply, and returns its new id.
func (o *Observer) Retry(ctx context.Context, role, id string) (string, error) {
	letter, err := o.deadLetter(ctx, role, id)
	if letter.ID == "" {
		return "", cmp.Or(err, message.NotFound.Errorf("role %s has no dead letter %s", role, message.Quote(id)))
	}
	asker, err := o.as(letter.From)
	if err == nil {
		err = o.Directory.Require(ctx, message.DM, letter.From)
	}
	if err != nil {
		return "", err
	}
	// The key makes a second click, or a second try after a failure below, send nothing.
	sent, err := asker.Send(ctx, mail.Draft{
		Kind: message.Anycast, To: role, Text: letter.Text, Attachments: letter.Attachments, Depth: letter.Depth, Key: "retry " + id,
	})
	if err != nil {
		return "", err
	}
	return sent.ID, o.Tasks.Discard(ctx, letter)
}

// Discard removes a dead letter, or cancels an open request and tells its asker and its holder.
func (o *Observer) Discard(ctx context.Context, role, id string) error {
	letter, err := o.deadLetter(ctx, role, id)
	if err != nil {
		return err
	}
	if letter.ID != "" {
		return o.Tasks.Discard(ctx, letter)
	}
	ref, err := message.ParseID(id)
	if err != nil {
		return err
	}
	r, err := o.Feeds.At(ctx, feed.Requests(role), ref.Seq)
	if r.ID != id {
		return message.NotFound.Errorf("role %s has no open request %s", role, id)
	}
	asker, asErr := o.as(r.From)
	if err = cmp.Or(err, asErr); err == nil {
		err = asker.Tasks.CancelFor(ctx, r)
	}
	return err
}
