package mesh_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// script stands between a client and a real broker. It gives chosen requests the answers that
// a broker gives only in a rare order of events, and lets everything else through.
type script struct {
	m *mt.Mesh
	// clustered makes the broker's greeting name a cluster.
	clustered bool

	mu    sync.Mutex
	steps []scriptStep
}

// scriptStep answers one request whose subject starts with prefix.
type scriptStep struct{ prefix, answer string }

// Answers that are not a message.
const (
	noResponders = "no responders"
	hangUp       = "hang up"
)

func (s *script) play(steps ...scriptStep) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.steps = steps
}

func (s *script) checkPlayed() {
	s.m.T.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	mt.Equal(s.m.T, s.steps, nil)
}

func (s *script) route() mesh.Route {
	responder := s.m.Operator().Store.JetStream().Conn()
	return mesh.Route{Dial: func() (net.Conn, error) {
		conn, err := s.m.Broker().Dial()
		return &scriptedConn{Conn: conn, script: s, responder: responder}, err
	}}
}

// connect acts as an agent with the operator's permissions, which reach the script's own subjects.
func (s *script) connect(agent string) *mesh.Conn {
	cred, err := s.m.Keys().Issue(mt.Space, admin.OperatorName, nil)
	mt.Must(s.m.T, err)
	cred.Agent = agent
	conn, err := mesh.Connect(mesh.Options{Credential: cred, Route: s.route()})
	mt.Must(s.m.T, err)
	s.m.T.Cleanup(conn.Close)
	mt.Must(s.m.T, conn.Directory.LoadCard(s.m.T.Context()))
	return conn
}

type scriptedConn struct {
	net.Conn
	*script
	responder *nats.Conn
	greeted   bool
}

func (c *scriptedConn) Read(p []byte) (int, error) {
	if c.clustered && !c.greeted {
		c.greeted = true
		_, err := io.ReadFull(c.Conn, p[:len("INFO {")])
		return copy(p, `INFO {"cluster":"scripted",`), err
	}
	return c.Conn.Read(p)
}

// Write readdresses a request that a step is for.
func (c *scriptedConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.IndexFunc(c.steps, func(s scriptStep) bool { return bytes.Contains(p, []byte("PUB "+s.prefix)) })
	if i < 0 {
		return c.Conn.Write(p)
	}
	step, inbox := c.steps[i], nats.NewInbox()
	switch c.steps = slices.Delete(c.steps, i, i+1); step.answer {
	case hangUp:
		return len(p), c.Close()
	case noResponders:
	default:
		_, err := c.responder.Subscribe(inbox+".>", func(m *nats.Msg) { _ = m.Respond([]byte(step.answer)) })
		if err = errors.Join(err, c.responder.Flush()); err != nil {
			return 0, err
		}
	}
	_, err := io.WriteString(c.Conn, strings.Replace(string(p), "PUB "+step.prefix, "PUB "+inbox+"."+step.prefix, 1))
	return len(p), err
}

// A cluster refuses a compare-and-swap while a rival's write is on its way to the replicas.
// Here that write is then lost with its leader, so ours must go through.
func TestWriteOutlastsARivalInFlight(t *testing.T) {
	t.Parallel()
	s := &script{m: mt.New(t), clustered: true}
	s.m.Run("status", "--as", "ann")
	ann := s.connect("ann")
	inFlight := scriptStep{wire.Entry(wire.AgentEntry, "ann"), `{"error":{"code":400,"err_code":10164,"description":"wrong last sequence"}}`}
	s.play(inFlight, inFlight)
	mt.Must(t, ann.Directory.UpdateCard(t.Context(), func(card *directory.Card) { card.Activity = "written" }))
	s.checkPlayed()
	mt.Contains(t, s.m.Run("roster", "--as", "bob"), "written")
}

// A reader skips for good a stretch that Empty calls empty.
func TestDeposedLeaderCannotCallPostsAbsent(t *testing.T) {
	t.Parallel()
	s := &script{m: mt.New(t), clustered: true}
	poster := s.m.Start("poster", "--join", "news,quiet")
	poster.Post("news", "the old leader has this")
	ref, err := message.ParseID(poster.Post("news", "only its successor has this"))
	mt.Must(t, err)
	conn := s.connect("poster")
	empty := func(channel string) bool {
		empty, err := conn.Feeds.Empty(t.Context(), feed.Posts(channel, "*"), ref.Seq-1, ref.Seq)
		mt.Must(t, err)
		return empty
	}
	mt.Equal(t, []bool{empty("news"), empty("quiet")}, []bool{false, true})

	notFound := scriptStep{wire.LeaderGet(wire.Posts), `{"error":{"code":404,"err_code":10037,"description":"no message found"}}`}
	s.play(scriptStep{wire.LeaderGet(wire.Posts), hangUp}, notFound)
	if empty("news") {
		t.Error("after a reconnect, the new server was believed on the strength of the last one's answer")
	}
	s.checkPlayed()

	s.play(scriptStep{wire.Info(wire.Posts), `{"state":{"first_seq":1,"last_seq":` + wire.Token(ref.Seq-1) + `}}`}, notFound)
	if empty("news") {
		t.Error("a leader that lacks the post was believed")
	}
}

// Of agents that start together in a new space, one can connect before the broker has turned on its JetStream.
func TestSetUpWaitsForANewAccountsJetStream(t *testing.T) {
	t.Parallel()
	for name, answer := range map[string]string{
		"nobody answers": noResponders,
		"it is not on":   `{"error":{"code":503,"err_code":10039,"description":"JetStream not enabled for account"}}`,
	} {
		t.Run(name, func(t *testing.T) {
			s := &script{m: mt.New(t)}
			op, err := s.m.Keys().Connect(t.Context(), mt.Space, s.route())
			mt.Must(t, err)
			defer op.Close()
			early := scriptStep{"$JS.API.STREAM.", answer}
			s.play(early, early, early)
			mt.Must(t, op.Provision(t.Context(), "ann", nil, admin.Limits{}))
			s.checkPlayed()
			s.m.Run("dm", "ann", "hello", "--as", "bob")
		})
	}
}
