package proc

import (
	"bytes"
	"sync"
)

// capture is what a child's two streams share.
type capture struct {
	watch func(line []byte, stderr bool) error
	stop  func(error)

	mu   sync.Mutex
	room int
	err  error
}

func (c *capture) fail(err error) {
	if c.err == nil && err != nil {
		c.err = err
		c.stop(err)
	}
}

type stream struct {
	*capture
	stderr  bool
	data    []byte
	watched int
}

// Write drops what is past the cap, so that the child is not blocked while it ends.
func (s *stream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	kept := p[:min(len(p), s.room)]
	s.data, s.room = append(s.data, kept...), s.room-len(kept)
	if len(kept) < len(p) {
		s.fail(ErrTooLarge)
	}
	if last := bytes.LastIndexByte(kept, '\n'); last >= 0 && s.watch != nil {
		end := len(s.data) - len(kept) + last + 1
		for line := range bytes.Lines(s.data[s.watched:end]) {
			s.fail(s.watch(line, s.stderr))
		}
		s.watched = end
	}
	return len(p), nil
}
