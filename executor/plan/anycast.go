package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/meshmail/meshmail/executor/worker"
	"github.com/meshmail/meshmail/mesh/inbox"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/tools"
)

type anycastArgs struct {
	Role string `json:"role"`
	Text string `json:"text" ref:"262144"`
}

func (a anycastArgs) Validate() error {
	if _, err := message.ParseName("role", a.Role); err != nil {
		return fmt.Errorf(`"role": %w`, err)
	}
	return message.CheckText(a.Text)
}

func (s *step) anycast(ctx context.Context, args anycastArgs) (tools.Result, error) {
	role, _ := message.ParseName("role", args.Role)
	if err := s.sidecar.Inbox.Open(ctx); err != nil {
		return tools.Result{}, err
	}
	id, err := s.request(context.WithoutCancel(ctx), role, args.Text)
	if err != nil {
		return tools.Result{}, err
	}
	s.say("%s: waiting for request %s to role %s", s.node.ID, id, role)
	// Not a read, since another reader under this name may clear the reply first.
	outcome, reply, err := s.sidecar.Conn.Tasks.AwaitEnding(ctx, role, id)
	if ctx.Err() != nil {
		return tools.Result{}, cmp.Or(s.cancel(ctx, role, id), fmt.Errorf("interrupted, so request %s is cancelled", id))
	} else if err != nil {
		return tools.Result{}, err
	}
	s.report.Cost, s.stored = reply.Cost, func() { s.clear(ctx, id) }
	if outcome != message.Done || reply.Text == "" {
		s.clear(ctx, id)
		return tools.Result{}, fmt.Errorf("request %s ended as %s: %.300s", id, outcome, reply.Text)
	}
	if len(reply.Attachments) == 1 && reply.Attachments[0].Name == worker.AnswerName {
		reply.Text, err = s.sidecar.Artifacts.Text(ctx, reply.Attachments[0].ID, message.MaxArtifact)
	}
	return tools.Result{Text: reply.Text}, err
}

// request returns the id of the node's request: an earlier process's if that is open or answered, or else a new one.
func (s *step) request(ctx context.Context, role, text string) (string, error) {
	for attempt := 0; ; attempt++ {
		key := fmt.Sprint(s.key, " request ", attempt)
		record, found, err := s.checkpoint(ctx, key)
		if err != nil {
			return "", err
		}
		if !found {
			if err := s.withdraw(ctx); err != nil {
				return "", err
			}
			// The key covers a crash between the send and its record.
			sent, err := s.sidecar.Conn.Send(ctx, mail.Draft{Kind: message.Anycast, To: role, Text: text, Key: s.id + key, Depth: s.sidecar.Depth})
			if s.sidecar.Inbox.Asked(); err == nil {
				_, err = s.saveCheckpoint(ctx, key, sent.ID, "")
			}
			if err == nil {
				_, err = s.saveCheckpoint(ctx, s.latest(), sent.ID+" "+role, "")
			}
			return sent.ID, err
		}
		if outcome, reply, err := s.sidecar.Conn.Tasks.Ending(ctx, role, record.Name); err != nil || outcome == "" || outcome == message.Done && reply.ID != "" {
			return record.Name, err
		}
	}
}

// latest is the key of the node's last request, whatever the node said then.
func (s *step) latest() string { return "request of " + s.node.ID }

// withdraw cancels a request that was left open before the node was edited, so that nobody does its work.
func (s *step) withdraw(ctx context.Context) error {
	record, found, err := s.checkpoint(ctx, s.latest())
	if !found {
		return err
	}
	id, role, _ := strings.Cut(record.Name, " ")
	if err := s.cancel(ctx, role, id); !errors.Is(err, message.Conflict) { // which says that it has ended
		return err
	}
	return nil
}

func (s *step) cancel(ctx context.Context, role, id string) error {
	_, err := s.sidecar.Conn.Tasks.Cancel(context.WithoutCancel(ctx), message.Item{ID: id, Kind: message.Anycast, From: s.Sidecar.Agent, Role: role})
	return err
}

// clear confirms the reply. If that fails it is only left unread.
func (s *step) clear(ctx context.Context, id string) {
	reader := s.sidecar.Inbox.NewReader()
	defer reader.Close(ctx)
	if answer, err := reader.Read(ctx, inbox.Query{Budget: message.MaxBudget, ReplyTo: id}); err == nil {
		_, _ = s.sidecar.Inbox.Ack(ctx, message.IDs(answer.Shown))
	}
}
