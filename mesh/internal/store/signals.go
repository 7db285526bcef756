package store

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/meshmail/meshmail/mesh/internal/wire"
)

// Signal is a message that is not stored: news of a stored one, a ping, or its answer.
type Signal = nats.Msg

// Subscription is the hearing of one subject's signals.
type Subscription = nats.Subscription

// Signals sends and hears what is not stored, and so may be lost.
type Signals struct {
	c        *Conn
	onMissed atomic.Pointer[func()]

	probePrefix  string
	probeAnswers chan *Signal
	mu           sync.Mutex
	probeCount   uint64
	absent       map[string]bool // by the reply subject of an open probe
}

// Send publishes a signal. Whoever hears it may answer on reply, unless that is empty.
func (s *Signals) Send(subject, reply string, data []byte) error {
	return s.c.unreachable(s.c.nc.PublishMsg(&Signal{Subject: subject, Reply: reply, Data: data}))
}

// Listen puts a subject's signals in a channel, and drops them when that is full.
func (s *Signals) Listen(subject string, into chan *Signal) (*Subscription, error) {
	sub, err := s.c.nc.ChanSubscribe(subject, into)
	return sub, s.c.unreachable(err)
}

// Handle calls handle on a subject's signals, one at a time.
func (s *Signals) Handle(subject string, handle func(*Signal)) (*Subscription, error) {
	sub, err := s.c.nc.Subscribe(subject, handle)
	return sub, s.c.unreachable(err)
}

// Flush returns once the broker has taken in all that was sent to it, and all that it had sent by then has arrived.
func (s *Signals) Flush(ctx context.Context) error { return s.c.retry(ctx, s.c.nc.FlushWithContext) }

// Reconnects counts the times that the connection was made anew.
func (s *Signals) Reconnects() uint64 { return s.c.nc.Stats().Reconnects }

// ServerID names the broker's process.
func (s *Signals) ServerID() string { return s.c.nc.ConnectedServerId() }

// Err is nil unless the credential is revoked, so that no signal will come again.
func (s *Signals) Err() error { return s.c.unreachable(s.c.revoked.Err()) }

// OnMissed sets what is called when signals may have been lost. It must not block.
func (s *Signals) OnMissed(tell func()) { s.onMissed.Store(&tell) }

func (s *Signals) missed() {
	if tell := s.onMissed.Load(); tell != nil {
		(*tell)()
	}
}

// Probe finds out, at no cost in time, whether anyone hears a subject. Call absent once a later
// request has been answered: the broker's "no responders", if any, is back ahead of that answer.
func (s *Signals) Probe(subject string) (absent func() bool) {
	s.mu.Lock()
	s.probeCount++
	reply := s.probePrefix + wire.Token(s.probeCount)
	s.absent[reply] = false
	s.mu.Unlock()
	_ = s.Send(subject, reply, nil) // the request that follows reports a lost connection
	return func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		for range len(s.probeAnswers) {
			m := <-s.probeAnswers
			if _, open := s.absent[m.Subject]; open {
				s.absent[m.Subject] = true
			}
		}
		defer delete(s.absent, reply)
		return s.absent[reply]
	}
}
