package meshtest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// Agent is a sidecar process whose calls fail the test on an error. C gives the errors.
type Agent struct {
	T       testing.TB
	C       *client.Client
	Process *client.Process
	// Log is its standard error, to be read only once it has ended.
	Log *bytes.Buffer
}

// Start runs a sidecar until the test ends.
func (m *Mesh) Start(name string, flags ...string) *Agent {
	m.T.Helper()
	var log bytes.Buffer
	cmd := m.Command(append([]string{"sidecar", "--as", name}, flags...)...)
	cmd.Stderr = &log
	p, err := client.Start(m.T.Context(), cmd)
	if err != nil {
		m.T.Fatalf("starting %s: %v\n%s", name, err, &log)
	}
	m.T.Cleanup(func() {
		p.Stop()
		checkOutput(m.T, name, log.Bytes())
	})
	return &Agent{m.T, p.Client, p, &log}
}

// Connect returns the same agent over a connection of its own.
func (a *Agent) Connect() *Agent {
	c, err := client.Dial(a.T.Context(), a.Process.Socket)
	Must(a.T, err)
	a.T.Cleanup(c.Close)
	return &Agent{a.T, c, a.Process, a.Log}
}

// Call runs a tool, decodes its data into data if that is not nil, and returns its text.
func (a *Agent) Call(tool string, args client.Args, data any) string {
	a.T.Helper()
	result, err := a.C.Call(a.T.Context(), tool, args)
	Must(a.T, err)
	if data != nil {
		Must(a.T, json.Unmarshal(result.Data, data))
	}
	return result.Text
}

// Refused runs a tool that must fail with a code, in words that include each of says.
func (a *Agent) Refused(tool string, args client.Args, code message.Code, says ...string) {
	a.T.Helper()
	_, err := a.C.Call(a.T.Context(), tool, args)
	if !errors.Is(err, code) {
		a.T.Fatalf("%s %.200v: got %v, want an error with code %s", tool, args, err, code)
	}
	Contains(a.T, err.Error(), says...)
}

// Send runs a sending tool and returns the id.
func (a *Agent) Send(tool string, args client.Args) string {
	a.T.Helper()
	id, err := a.C.Send(a.T.Context(), tool, args)
	Must(a.T, err)
	return id
}

// DM sends direct mail.
func (a *Agent) DM(to, text string) string {
	a.T.Helper()
	return a.Send("mesh_dm", client.Args{"to": to, "text": text})
}

// Post posts to a channel.
func (a *Agent) Post(channel, text string) string {
	a.T.Helper()
	return a.Send("mesh_send", client.Args{"channel": channel, "text": text})
}

// Ask sends an anycast request.
func (a *Agent) Ask(role, text string) string {
	a.T.Helper()
	return a.Send("mesh_anycast", client.Args{"role": role, "text": text})
}

// Reply answers a message.
func (a *Agent) Reply(id, text string) string {
	a.T.Helper()
	return a.Send("mesh_reply", client.Args{"id": id, "text": text})
}

// Read makes one read, and checks that it fits.
func (a *Agent) Read(read protocol.Read) protocol.ReadResult {
	a.T.Helper()
	answer, err := a.C.Read(a.T.Context(), read)
	Must(a.T, err)
	if !framing.Fits(answer.Text, cmp.Or(read.Budget, message.DefaultBudget)) {
		a.T.Fatalf("an answer of %d bytes is over its budget", len(answer.Text))
	}
	return answer
}

// Next waits for one message and leases it.
func (a *Agent) Next() message.Item {
	a.T.Helper()
	answer := a.Read(protocol.Read{Limit: 1, WaitMs: Patience.Milliseconds()})
	if len(answer.Shown) == 0 {
		a.T.Fatal("no message came")
	}
	return answer.Shown[0]
}

// Ack confirms ids, all of which must be accepted.
func (a *Agent) Ack(ids ...string) {
	a.T.Helper()
	acked, err := a.C.Ack(a.T.Context(), ids...)
	Must(a.T, err)
	Equal(a.T, acked, ids)
}

// Drain reads and confirms until nothing is held, and returns all that was shown.
func (a *Agent) Drain() (items []message.Item) {
	a.T.Helper()
	for {
		answer := a.Read(protocol.Read{})
		a.Ack(message.IDs(answer.Shown)...)
		if items = append(items, answer.Shown...); answer.Held == 0 {
			return items
		}
		if len(answer.Shown) == 0 {
			a.T.Fatalf("a read made no progress: %s", answer.Text)
		}
	}
}

// Equal fails the test unless two lists are the same.
func Equal[T comparable](t testing.TB, got, want []T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got %d: %.1000s\nwant %d: %.1000s", len(got), fmt.Sprint(got), len(want), fmt.Sprint(want))
	}
}

// Contains fails the test unless text holds every one of parts.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%.2000s", part, text)
		}
	}
}

// Texts returns the items' texts.
func Texts(items []message.Item) (texts []string) {
	for _, it := range items {
		texts = append(texts, it.Text)
	}
	return texts
}

// Bury takes the next request and gives it back until it is a dead letter.
func (a *Agent) Bury() {
	a.T.Helper()
	for range message.MaxTries {
		_, err := a.C.Release(a.T.Context(), 0, a.Next().ID)
		Must(a.T, err)
	}
	Equal(a.T, message.IDs(a.Read(protocol.Read{}).Shown), nil)
}
