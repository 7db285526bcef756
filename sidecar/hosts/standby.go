package hosts

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
)

// standbyDir starts the private folder of a standby socket. A path in the home may be too long for one.
const standbyDir = "/tmp/meshmail-standby-"

// standBy puts off taking a name until a tool is called or a hook connects. It needs mu.
func (s *Seat) standBy(ctx context.Context) error {
	dir, err := os.MkdirTemp(filepath.Split(standbyDir))
	if err != nil {
		return err
	}
	s.window.Standby = filepath.Join(dir, "sock")
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", s.window.Standby)
	if err != nil {
		s.window.removeStandby()
		return err
	}
	context.AfterFunc(s.life, func() { _ = listener.Close() })
	s.window.Socket = s.window.Standby
	s.announce()
	s.background.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			s.background.Go(func() { s.serveStandby(conn) })
		}
	})
	return nil
}

func (s *Seat) serveStandby(conn net.Conn) {
	s.mu.Lock()
	err := s.ensureName(s.life)
	car := s.car
	s.mu.Unlock()
	if err != nil {
		s.cfg.Log.Warn("this window has no name", "err", err)
		_ = conn.Close()
		return
	}
	car.Serve(conn)
}

// ensureName ends a standby. It needs mu.
func (s *Seat) ensureName(ctx context.Context) error {
	if err := s.life.Err(); err != nil || s.car != nil {
		return err
	}
	if s.host.sharesProcess() && !s.window.Passing {
		return s.sitAtTerminal(ctx)
	}
	return s.sit(ctx, s.cfg.Agent)
}

func (w window) removeStandby() {
	if strings.HasPrefix(w.Standby, standbyDir) {
		_ = os.Remove(w.Standby)
		_ = os.Remove(filepath.Dir(w.Standby))
	}
}
