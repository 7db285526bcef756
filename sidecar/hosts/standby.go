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

// deferName puts off taking a name until a tool is called or a hook connects. It needs mu.
func (s *Window) deferName(ctx context.Context) error {
	dir, err := os.MkdirTemp(filepath.Split(standbyDir))
	if err != nil {
		return err
	}
	s.record.Standby = filepath.Join(dir, "sock")
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", s.record.Standby)
	if err != nil {
		s.record.removeStandby()
		return err
	}
	context.AfterFunc(s.life, func() { _ = listener.Close() })
	s.record.Socket = s.record.Standby
	s.saveRecord()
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

func (s *Window) serveStandby(conn net.Conn) {
	s.mu.Lock()
	err := s.ensureName(s.life)
	agent := s.sidecar
	s.mu.Unlock()
	if err != nil {
		s.cfg.Log.Warn("this window has no name", "err", err)
		_ = conn.Close()
		return
	}
	agent.Serve(conn)
}

// ensureName ends a standby. It needs mu.
func (s *Window) ensureName(ctx context.Context) error {
	if err := s.life.Err(); err != nil || s.sidecar != nil {
		return err
	}
	if s.host.sharesProcess() && !s.record.Passing {
		return s.takeTerminalsName(ctx)
	}
	return s.takeName(ctx, s.cfg.Agent)
}

func (w windowRecord) removeStandby() {
	if strings.HasPrefix(w.Standby, standbyDir) {
		_ = os.Remove(w.Standby)
		_ = os.Remove(filepath.Dir(w.Standby))
	}
}
