package hosts

import (
	"context"
	"time"

	"github.com/meshmail/meshmail/sidecar/protocol"
)

// wakeTimeout bounds one try to wake a host, and is the pause after a failed one.
const wakeTimeout = 30 * time.Second

// keepWaking hands each notice to the host's wake function, until the window closes.
func (s *Window) keepWaking() {
	for s.life.Err() == nil {
		waking := s.waking()
		text := waking.Wait(s.life)
		if text == "" {
			continue
		}
		s.mu.Lock()
		conversation := s.record.Conversation
		s.mu.Unlock()
		ctx, cancel := context.WithTimeout(s.life, wakeTimeout)
		err := s.host.wake(ctx, conversation, text)
		cancel()
		if err != nil && s.life.Err() == nil {
			s.cfg.Log.Warn("the host was not woken", "err", err)
			waking.Event(s.life, protocol.Event{Event: protocol.Failed})
			// Meanwhile nobody waits, so the roster says that nothing will wake it.
			select {
			case <-time.After(wakeTimeout):
			case <-s.life.Done():
			}
		}
	}
}
