//go:build hosts

package hosts_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	"github.com/meshmail/meshmail/sidecar/hosts/hosttest"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// scene is a connected host, and alice, who writes to it. Each conversation is given a topic in its
// first prompt. The model ends its replies with that topic, which shows what conversation read the mail.
type scene struct {
	*hosttest.Host
	t     *testing.T
	m     *mt.Mesh
	alice *mt.Agent
	// prompts and replies are so far.
	prompts int
	replies []message.Item

	mu sync.Mutex
	// plans has the model's next steps for a topic. Without any it is a correspondent, unless deaf.
	plans map[string][]hosttest.Step
	deaf  bool
}

// noTopic is that of a conversation that has had no prompt.
const noTopic = "none"

var topicPattern = regexp.MustCompile(`Topic-(\w+)`)

func topicOf(r hosttest.Request) string {
	return topicPattern.FindStringSubmatch(r.All + " Topic-" + noTopic)[1]
}

func eachScene(t *testing.T, test func(*scene)) {
	t.Parallel()
	for _, name := range hosttest.Names {
		t.Run(name, func(t *testing.T) {
			hosttest.Parallel(t)
			s, usual := &scene{t: t, m: mt.New(t), plans: map[string][]hosttest.Step{}}, correspondent()
			s.Host = hosttest.New(t, name, func(r hosttest.Request) hosttest.Step { return s.step(r, usual(r)) })
			s.alice = s.m.Start("alice")
			s.Connect(s.m)
			t.Cleanup(func() {
				if t.Failed() {
					t.Log(s.m.Run("roster", "--as", "alice"), s.m.Run("receipts", "--as", "alice"))
				}
			})
			test(s)
		})
	}
}

func (s *scene) step(r hosttest.Request, usual hosttest.Step) hosttest.Step {
	s.mu.Lock()
	defer s.mu.Unlock()
	topic := topicOf(r)
	switch plan := s.plans[topic]; {
	case len(plan) > 0:
		s.plans[topic] = plan[1:]
		return plan[0]
	case usual.Tool == "" || s.deaf:
		if topic == noTopic {
			return hosttest.Step{Text: "Done."}
		}
		return hosttest.Step{Text: "Done with Topic-" + topic + ".", Tokens: 50_000} // so a summary keeps the topic
	case usual.Tool == "mesh_reply":
		usual.Args["text"] = fmt.Sprint(usual.Args["text"], " in ", topic)
	}
	return usual
}

func (s *scene) plan(topic string, steps ...hosttest.Step) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.plans[topic] = steps
}

func (s *scene) ignoreNotices(deaf bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deaf = deaf
}

func (s *scene) await(what string, holds func() bool) {
	s.t.Helper()
	hosttest.Eventually(s.t, what, holds)
}

// heard returns all that a topic's conversation has told the model, request by request.
func (s *scene) heard(topic string) (news []string) {
	for _, r := range s.Requests() {
		if topicOf(r) == topic {
			news = append(news, r.News)
		}
	}
	return news
}

func (s *scene) told(topic, text string) bool {
	return strings.Contains(strings.Join(s.heard(topic), "\n"), text)
}

func (s *scene) roster() string { return s.alice.Call("mesh_roster", nil, nil) }

func (s *scene) awaitStatus(name, status string) {
	s.t.Helper()
	s.await(name+" is "+status, func() bool { return strings.Contains(s.roster(), "\n"+name+": "+status) })
}

// open returns a window that holds name.
func (s *scene) open(name string, args ...string) *hosttest.Window {
	s.t.Helper()
	w := s.Open(args...)
	s.await(name+" is online", func() bool {
		roster := s.roster()
		return strings.Contains(roster, "\n"+name+": ") && !strings.Contains(roster, "\n"+name+": offline")
	})
	return w
}

// prompt starts a turn, and so gives a new conversation its topic.
func (s *scene) prompt(w *hosttest.Window, topic string) {
	s.t.Helper()
	s.prompts++
	w.Type(fmt.Sprintf("Prompt %d of Topic-%s.", s.prompts, topic))
}

// awaitIdle waits until a turn has ended, in the roster and on screen.
func (s *scene) awaitIdle(w *hosttest.Window, name string) {
	s.t.Helper()
	s.awaitStatus(name, "idle")
	w.AwaitIdle()
}

// leave enters a command that takes a conversation off the screen, and waits until the host has let meshmail know.
func (s *scene) leave(w *hosttest.Window, command, topic string) {
	s.t.Helper()
	conversations := func() (found []string) {
		records, _ := filepath.Glob(s.m.Home.Path("hosts", "windows", "*", "*"))
		for _, path := range records {
			record, _ := os.ReadFile(path)
			if id := gjson.GetBytes(record, "conversation").Str; id != "" {
				found = append(found, id)
			}
		}
		return found
	}
	before := conversations()
	w.Enter(command, func() bool {
		return !w.Shows("Topic-"+topic) && slices.ContainsFunc(conversations(), func(c string) bool { return !slices.Contains(before, c) })
	})
}

// ask sends a question, and returns its id.
func (s *scene) ask(name string) string { return s.alice.DM(name, "Question: who") }

func (s *scene) receipt(id string) string {
	return s.alice.Call("mesh_receipts", client.Args{"ids": []string{id}}, nil)
}

// unread checks that no model has been shown a message, and that its receipt says so.
func (s *scene) unread(id string) {
	s.t.Helper()
	if s.Saw("[" + id + "]") {
		s.t.Fatalf("a model was shown %s", id)
	}
	mt.Contains(s.t, s.receipt(id), ": stored")
}

// received waits for a message to alice that matches.
func (s *scene) received(what string, matches func(message.Item) bool) message.Item {
	s.t.Helper()
	s.await(what, func() bool {
		s.replies = append(s.replies, s.alice.Read(protocol.Read{}).Shown...)
		return slices.ContainsFunc(s.replies, matches)
	})
	return s.replies[slices.IndexFunc(s.replies, matches)]
}

// answered waits for the reply to a question. It checks that the topic's conversation gave it
// under name, that no other saw the question, and that the receipt says so.
func (s *scene) answered(id, name, topic string) {
	s.t.Helper()
	reply := s.received(name+" replies in "+topic, func(item message.Item) bool { return item.ReplyTo == id })
	mt.Equal(s.t, []string{reply.From, reply.Text}, []string{name, "Answer: who in " + topic})
	for _, r := range s.Requests() {
		if topicOf(r) != topic && strings.Contains(r.News, "["+id+"]") {
			s.t.Fatalf("the conversation on %s was shown the mail too", topicOf(r))
		}
	}
	s.await("the receipt says replied", func() bool { return strings.Contains(s.receipt(id), ": replied") })
}

// reaches checks that a question gets to an idle conversation: by itself if the host can be woken, or else at a prompt.
func (s *scene) reaches(w *hosttest.Window, id, name, topic string) {
	s.t.Helper()
	if !s.Wakes {
		s.unread(id)
		s.prompt(w, topic)
	}
	s.answered(id, name, topic)
	s.awaitIdle(w, name)
}
