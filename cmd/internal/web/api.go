package web

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/mesh/observe"
	"github.com/meshmail/meshmail/mesh/task"
	"github.com/meshmail/meshmail/sidecar"
	"github.com/meshmail/meshmail/sidecar/protocol"
	"github.com/meshmail/meshmail/tools"
)

const (
	// pageSize is how many messages the page gets at a time, and preview how many bytes of each.
	pageSize = 60
	preview  = 1500
	// maxBody holds the longest text with every byte escaped.
	maxBody = 8 * message.MaxText
	// maxValues is far more than any call of the page holds.
	maxValues = 10_000
)

func (s *Server) api() http.Handler {
	mux := http.NewServeMux()
	route(mux, "state", s.state)
	route(mux, "messages", s.messages)
	route(mux, "whole", s.whole)
	route(mux, "receipts", s.receipts)
	route(mux, "send", s.send)
	route(mux, "retry", func(ctx context.Context, r request) (string, error) { return s.observer.Retry(ctx, r.Role, r.ID) })
	route(mux, "discard", func(ctx context.Context, r request) (bool, error) { return true, s.observer.Discard(ctx, r.Role, r.ID) })
	mux.HandleFunc("POST /api/live", s.live)
	return mux
}

var statuses = map[message.Code]int{
	message.Invalid: http.StatusBadRequest, message.TooLarge: http.StatusRequestEntityTooLarge, message.NotFound: http.StatusNotFound,
	message.Conflict: http.StatusConflict, message.Full: http.StatusConflict, message.Denied: http.StatusForbidden,
	message.Unreachable: http.StatusServiceUnavailable, message.Internal: http.StatusInternalServerError,
}

// route serves a call whose parameters are checked as a tool's are.
func route[P, R any](mux *http.ServeMux, name string, run func(context.Context, P) (R, error)) {
	shape := tools.NewShape[P](name)
	mux.HandleFunc("POST /api/"+name, func(w http.ResponseWriter, r *http.Request) {
		var params P
		var result R
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
		if err != nil {
			err = message.TooLarge.Errorf("a message holds at most %d KiB", message.MaxText>>10)
		} else if err = protocol.CheckJSON(body, maxValues); err == nil {
			if params, err = shape.Decode(body); err == nil {
				result, err = run(r.Context(), params)
			}
		}
		if err != nil {
			http.Error(w, framing.Line(err.Error()), statuses[message.CodeOf(err)])
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(result) // fails only if the page has gone
	})
}

// shown is a message whose text is cut to a length, and has nothing that acts without showing.
type shown struct {
	message.Item
	Cut bool `json:"cut,omitempty"`
}

func show(it message.Item, most int) shown {
	cut := len(it.Text) > most
	if it.Attachments = slices.Clone(it.Attachments); cut {
		it.Text = strings.ToValidUTF8(it.Text[:most], "")
	}
	it.Text = framing.Text(it.Text)
	for i := range it.Attachments {
		it.Attachments[i].Name = framing.Line(it.Attachments[i].Name)
	}
	return shown{it, cut}
}

type state struct {
	observe.Snapshot
	Me string `json:"me"`
}

func (s *Server) state(ctx context.Context, _ struct{}) (state, error) {
	snapshot, err := s.observer.Snapshot(ctx)
	for i, a := range snapshot.Agents {
		snapshot.Agents[i].Status, snapshot.Agents[i].Activity = framing.Line(a.Status), framing.Line(a.Activity)
	}
	for _, q := range snapshot.Queues {
		for _, requests := range [][]task.Request{q.Open, q.Dead} {
			for i := range requests {
				requests[i].Item = show(requests[i].Item, 200).Item
			}
		}
	}
	return state{snapshot, s.cfg.Agent}, err
}

// view is what the feed shows: all, an agent's messages, a channel, or with Thread that of a message of agent With.
type view struct {
	With    string `json:"with,omitempty"`
	Channel string `json:"channel,omitempty"`
	Thread  string `json:"thread,omitempty"`
	Before  string `json:"before,omitempty"`
}

type feed struct {
	Messages []shown `json:"messages"`
	More     bool    `json:"more"`
}

func (s *Server) messages(ctx context.Context, v view) (f feed, err error) {
	var items []message.Item
	if v.Thread != "" {
		items, err = s.observer.Thread(ctx, v.With, v.Thread, 5*pageSize)
	} else {
		before, _ := time.Parse(time.RFC3339Nano, v.Before) // none is the end
		items, err = s.observer.Recent(ctx, observe.Filter{With: v.With, Channel: v.Channel}, before, pageSize)
		f.More = len(items) == pageSize
	}
	f.Messages = make([]shown, len(items))
	for i, it := range items {
		f.Messages[i] = show(it, preview)
	}
	return f, err
}

type sent struct {
	From string `json:"from"`
	ID   string `json:"id"`
}

func (s *Server) whole(ctx context.Context, m sent) (shown, error) {
	it, err := s.observer.Whole(ctx, m.From, m.ID)
	return show(it, message.MaxText), err
}

type asked struct {
	Messages []sent `json:"messages" max:"100"`
}

// receipts leaves out those that cannot be had just now; the page asks again.
func (s *Server) receipts(ctx context.Context, a asked) ([]mail.Receipt, error) {
	bySender, all := map[string][]string{}, []mail.Receipt{}
	for _, m := range a.Messages {
		bySender[m.From] = append(bySender[m.From], m.ID)
	}
	for sender, ids := range bySender {
		if receipts, err := s.observer.ReceiptsOf(ctx, sender, ids); err == nil {
			all = append(all, receipts...)
		}
	}
	return all, nil
}

type request struct {
	Role string `json:"role"`
	ID   string `json:"id"`
}

type draft struct {
	Tool      string          `json:"tool" enum:"mesh_dm,mesh_send,mesh_anycast"`
	Arguments json.RawMessage `json:"arguments"`
}

func (s *Server) send(ctx context.Context, d draft) (string, error) {
	c, leave, err := sidecar.OneShot(ctx, s.cfg, false)
	if err != nil {
		return "", err
	}
	defer leave()
	result, err := c.CallRaw(ctx, protocol.Call{Name: d.Tool, Arguments: d.Arguments})
	return result.Text, err
}

// live writes an event a line until the page goes.
func (s *Server) live(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/x-ndjson")
	out, flusher := json.NewEncoder(w), http.NewResponseController(w)
	_ = s.observer.Follow(r.Context(), observe.Filter{}, func(e observe.Event) error { // the page connects again
		line := struct {
			observe.Event
			Message *shown `json:"message,omitempty"`
		}{Event: e}
		if e.Message != nil {
			line.Message = new(show(*e.Message, preview))
		}
		return cmp.Or(out.Encode(line), flusher.Flush())
	})
}
