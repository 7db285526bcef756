package meshtools

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/inbox"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/mesh/task"
	"github.com/meshmail/meshmail/tools"
)

// content is the arguments that every sending tool has.
type content struct {
	Text        string   `json:"text" ref:"262144"`
	Attachments []string `json:"attachments,omitempty" max:"16" jsonschema:"artifact ids"`
	Key         string   `json:"key,omitempty" max:"256" jsonschema:"a repeat of a key within an hour sends nothing"`
}

// fill completes a draft with the content.
func (s Session) fill(ctx context.Context, d *mail.Draft, c content) (err error) {
	d.Text, d.Key, d.Depth = c.Text, c.Key, s.Depth
	d.Attachments, err = s.Artifacts.Attach(ctx, c.Attachments)
	return err
}

// sentData has Leased only if the tool waited for a reply.
type sentData struct {
	mail.Sent
	*Leased
	// Outcome is how a request ended, if the wait was left with no reply to show.
	Outcome message.Outcome `json:"outcome,omitempty"`
}

type dmArgs struct {
	To string `json:"to" jsonschema:"an agent's name, from mesh_roster"`
	content
	WaitSeconds float64 `json:"waitSeconds,omitempty" min:"0" max:"55" jsonschema:"wait this long for the reply"`
	Quiet       bool    `json:"quiet,omitempty" jsonschema:"do not wake the reader"`
}

func (s Session) dm(ctx context.Context, args dmArgs) (tools.Result, error) {
	return s.deliver(ctx, "agent", mail.Draft{Kind: message.DM, To: args.To, Quiet: args.Quiet}, args.content, args.WaitSeconds)
}

type anycastArgs struct {
	Role string `json:"role"`
	content
	WaitSeconds    float64 `json:"waitSeconds,omitempty" min:"0" max:"55" jsonschema:"wait this long for the reply"`
	ExpiresSeconds float64 `json:"expiresSeconds,omitempty" min:"1" max:"604800" jsonschema:"give up if unclaimed this long; default a day"`
}

func (s Session) anycast(ctx context.Context, args anycastArgs) (tools.Result, error) {
	d := mail.Draft{Kind: message.Anycast, To: args.Role, Expires: seconds(args.ExpiresSeconds)}
	return s.deliver(ctx, "role", d, args.content, args.WaitSeconds)
}

type sendArgs struct {
	Channel string `json:"channel"`
	content
	Mentions []string `json:"mentions,omitempty" max:"64" jsonschema:"members to wake"`
}

func (s Session) send(ctx context.Context, args sendArgs) (_ tools.Result, err error) {
	d := mail.Draft{Kind: message.Channel, To: args.Channel}
	if d.Mentions, err = message.ParseNames("agent", args.Mentions); err != nil {
		return tools.Result{}, err
	}
	return s.deliver(ctx, "channel", d, args.content, 0)
}

func (s Session) deliver(ctx context.Context, what string, d mail.Draft, c content, waitSeconds float64) (_ tools.Result, err error) {
	if d.To, err = message.ParseName(what, d.To); err != nil {
		return tools.Result{}, err
	}
	if err := s.fill(ctx, &d, c); err != nil {
		return tools.Result{}, err
	}
	sent, err := s.Conn.Send(ctx, d)
	if err != nil {
		return tools.Result{}, err
	}
	if d.Kind == message.Anycast {
		s.Inbox.Asked()
	}
	text := s.describe(sent)
	if waitSeconds > 0 {
		ctx, cut := context.WithCancelCause(ctx)
		defer cut(nil)
		if d.Kind == message.Anycast {
			defer time.AfterFunc(task.CutWaitAfter, func() { s.Conn.Tasks.CutWait(ctx, sent.To, sent.ID, cut) }).Stop()
		}
		answer, err := s.Reader.Read(ctx, inbox.Query{Budget: s.Budget, Wait: seconds(waitSeconds), ReplyTo: sent.ID, Lead: text})
		if err == nil {
			return tools.Result{Text: answer.Text, Data: sentData{Sent: sent, Leased: &Leased{Shown: answer.Shown, Held: answer.Held}}}, nil
		}
		if ended, ok := errors.AsType[*task.EndedError](context.Cause(ctx)); ok {
			text = fmt.Sprintf("Request %s ended as %s.", sent.ID, ended.Outcome)
			if ended.Mail.ID != "" {
				text += " Its reply, " + ended.Mail.ID + ", is in your inbox or history."
			}
			return tools.Result{Text: text, Data: sentData{Sent: sent, Leased: &Leased{Shown: []message.Item{}}, Outcome: ended.Outcome}}, nil
		}
		// Not an error: the message is sent, and a caller that saw one would send it again.
		text += " The wait failed (" + framing.Line(err.Error()) + "); any reply will come as mail."
	}
	return tools.Result{Text: text, Data: sentData{Sent: sent}}, nil
}

func (s Session) describe(sent mail.Sent) string {
	if sent.Repeat {
		return fmt.Sprintf("Already sent with this key, as %s. Nothing new was stored.", sent.ID)
	}
	switch sent.Kind {
	case message.Anycast:
		return fmt.Sprintf("Request %s waits for one holder of role %s.", sent.ID, sent.To)
	case message.Channel:
		text := fmt.Sprintf("Posted %s to #%s.", sent.ID, sent.To)
		if len(sent.Mentioned) > 0 {
			text += " It mentions " + strings.Join(sent.Mentioned, ", ") + "."
		}
		if len(sent.Strangers) > 0 {
			text += " Not members, so not told: " + strings.Join(sent.Strangers, ", ") + "."
		}
		if _, member := s.Conn.Directory.Card().Channels[sent.To]; !member {
			text += " Join it to get the answers."
		}
		return text
	default:
		if sent.Offline {
			return fmt.Sprintf("Stored %s for %s, who is offline and will get it at its next start.", sent.ID, sent.To)
		}
		return fmt.Sprintf("Sent %s to %s.", sent.ID, sent.To)
	}
}

type replyArgs struct {
	ID string `json:"id" jsonschema:"from the message's label"`
	content
	Outcome message.Outcome `json:"outcome,omitempty" enum:"done,failed,declined" jsonschema:"for an anycast: done (default) or failed ends it, declined hands it on"`
	Quiet   bool            `json:"quiet,omitempty" jsonschema:"do not wake the reader"`
}

func (s Session) reply(ctx context.Context, args replyArgs) (tools.Result, error) {
	to, err := s.Inbox.Find(ctx, args.ID)
	if err != nil {
		return tools.Result{}, err
	}
	d := mail.Draft{Outcome: args.Outcome, Quiet: args.Quiet}
	if err := s.fill(ctx, &d, args.content); err != nil {
		return tools.Result{}, err
	}
	sent, err := s.Conn.Reply(ctx, to, d)
	if to.Kind == message.Anycast && (err == nil || errors.Is(err, message.Conflict)) {
		s.Inbox.Forget(to.ID)
	}
	text := s.describe(sent)
	if args.Outcome == message.Declined {
		text = fmt.Sprintf("Declined %s. It waits for another holder of role %s.", to.ID, to.Role)
	}
	return tools.Result{Text: text, Data: sent}, err
}

type cancelArgs struct {
	ID string `json:"id"`
}

// Cancelled is the data of a cancellation.
type Cancelled struct {
	Cancelled []string `json:"cancelled"`
	// Told lists the holders that were at work on the requests.
	Told []string `json:"told"`
}

func (s Session) cancel(ctx context.Context, args cancelArgs) (tools.Result, error) {
	r, err := s.Conn.History.Lookup(ctx, args.ID)
	if err != nil {
		return tools.Result{}, err
	}
	claimant, err := s.Conn.Tasks.CancelSent(ctx, r)
	data, text := Cancelled{[]string{r.ID}, []string{}}, "Cancelled "+r.ID+"."
	if claimant != "" {
		data.Told, text = []string{claimant}, text+" Its holder, "+claimant+", is told."
	}
	return tools.Result{Text: text, Data: data}, err
}

// CancelAll withdraws all of the agent's open requests to a role.
func (s Session) CancelAll(ctx context.Context, typedRole string) (Cancelled, error) {
	role, err := message.ParseName("role", typedRole)
	if err != nil {
		return Cancelled{}, err
	}
	ids, told, err := s.Conn.Tasks.CancelAll(ctx, role)
	return Cancelled{append([]string{}, ids...), append([]string{}, told...)}, err
}
