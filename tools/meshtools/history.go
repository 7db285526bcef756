package meshtools

import (
	"context"
	"fmt"
	"unicode/utf8"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/history"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/tools"
)

type historyArgs struct {
	Channel string `json:"channel,omitempty"`
	With    string `json:"with,omitempty" jsonschema:"an agent's name"`
	Thread  string `json:"thread,omitempty" jsonschema:"id of any message in it"`
	Query   string `json:"query,omitempty" max:"1000" jsonschema:"text to find"`
	Before  string `json:"before,omitempty" jsonschema:"an id: only older messages"`
	ID      string `json:"id,omitempty" jsonschema:"just this message"`
	Offset  int    `json:"offset,omitempty" min:"0" jsonschema:"with id: the byte to start at"`
}

type historyData struct {
	Items []message.Item `json:"items"`
	// Before is the argument that gets the next page, if there is one.
	Before string `json:"before,omitempty"`
}

func (s Session) history(ctx context.Context, args historyArgs) (tools.Result, error) {
	page := framing.NewHistory(s.Budget)
	fill := s.search
	if args.ID != "" || args.Offset != 0 {
		fill = s.single
	}
	err := fill(ctx, args, page)
	text, items, before := page.Finish()
	return tools.Result{Text: text, Data: historyData{items, before}}, err
}

func (s Session) search(ctx context.Context, args historyArgs, page *framing.History) (err error) {
	search := history.Search{Thread: args.Thread, Query: args.Query, Before: args.Before}
	if args.Channel != "" {
		if search.Channel, err = message.ParseName("channel", args.Channel); err != nil {
			return err
		}
	}
	if args.With != "" {
		if search.With, err = message.ParseName("agent", args.With); err != nil {
			return err
		}
	}
	return s.Conn.History.Search(ctx, search, page.Add)
}

func (s Session) single(ctx context.Context, args historyArgs, page *framing.History) error {
	if args.ID == "" || args != (historyArgs{ID: args.ID, Offset: args.Offset}) {
		return message.Invalid.Errorf("id goes alone or with offset, and offset only with id")
	}
	r, err := s.Conn.History.Lookup(ctx, args.ID)
	if err != nil {
		return err
	}
	if args.Offset >= len(r.Text) || !utf8.RuneStart(r.Text[args.Offset]) {
		return message.Invalid.Errorf("no character of %s starts at byte %d; it has %d bytes", r.ID, args.Offset, len(r.Text))
	}
	page.Add(r.Slice(args.Offset, len(r.Text)))
	return nil
}

type receiptsArgs struct {
	IDs []string `json:"ids,omitempty" max:"1000" jsonschema:"default: the last 20 you sent"`
}

func (s Session) receipts(ctx context.Context, args receiptsArgs) (tools.Result, error) {
	receipts, err := s.Conn.History.Receipts(ctx, args.IDs)
	rows := make([]string, len(receipts))
	for i, r := range receipts {
		row := fmt.Sprintf("[%s] %s to %s: %s", r.ID, r.Kind, r.To, r.State)
		if r.By != "" {
			row += " by " + r.By
		}
		switch age := framing.Age(s.Conn.Now().Sub(r.Since)); {
		case r.State == mail.Stored && r.Kind == message.DM:
			row += ", unread for " + age
		case r.State == mail.Stored && r.Kind == message.Anycast:
			row += ", waiting for " + age
		default:
			row += " " + age + " ago"
		}
		if r.Dead {
			row += "; it used up its tries and is kept as a dead letter"
		}
		if len(r.Decliners) > 0 {
			row += "; declined by " + someOf(r.Decliners)
		}
		rows[i] = framing.Line(row)
	}
	text := framing.List(framing.Plural(len(rows), "receipt")+".", rows, s.Budget)
	return tools.Result{Text: text, Data: map[string]any{"receipts": receipts}}, err
}
