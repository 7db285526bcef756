package hosts

import (
	"context"
	"time"

	"github.com/meshmail/meshmail/sidecar/protocol"
)

// wakeTimeout bounds one try to wake a host, and is the pause after a failed one.
const wakeTimeout = 30 * time.Second

// keepWaking hands each notice to the host's wake function, until the window closes.
func (w *Window) keepWaking() {
	for w.life.Err() == nil {
		waking := w.waking()
		text := waking.Wait(w.life)
		if text == "" {
			continue
		}
		w.mu.Lock()
		conversation := w.record.Conversation
		w.mu.Unlock()
		ctx, cancel := context.WithTimeout(w.life, wakeTimeout)
		err := w.host.wake(ctx, conversation, text)
		cancel()
		if err != nil && w.life.Err() == nil {
			w.cfg.Log.Warn("the host was not woken", "err", err)
			waking.Event(w.life, protocol.Event{Event: protocol.Failed})
			// Meanwhile nobody waits, so the roster says that nothing will wake it.
			select {
			case <-time.After(wakeTimeout):
			case <-w.life.Done():
			}
		}
	}
}
