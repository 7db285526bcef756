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
func (w *Window) deferName(ctx context.Context) error {
	dir, err := os.MkdirTemp(filepath.Split(standbyDir))
	if err != nil {
		return err
	}
	w.record.Standby = filepath.Join(dir, "sock")
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", w.record.Standby)
	if err != nil {
		w.record.removeStandby()
		return err
	}
	context.AfterFunc(w.life, func() { _ = listener.Close() })
	w.record.Socket = w.record.Standby
	w.saveRecord()
	w.background.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			w.background.Go(func() { w.serveStandby(conn) })
		}
	})
	return nil
}

func (w *Window) serveStandby(conn net.Conn) {
	w.mu.Lock()
	err := w.ensureName(w.life)
	agent := w.sidecar
	w.mu.Unlock()
	if err != nil {
		w.cfg.Log.Warn("this window has no name", "err", err)
		_ = conn.Close()
		return
	}
	agent.Serve(conn)
}

// ensureName ends a standby. It needs mu.
func (w *Window) ensureName(ctx context.Context) error {
	if err := w.life.Err(); err != nil || w.sidecar != nil {
		return err
	}
	if w.host.sharesProcess() && !w.record.Passing {
		return w.takeTerminalsName(ctx)
	}
	return w.takeName(ctx, w.cfg.Agent)
}

func (rec windowRecord) removeStandby() {
	if strings.HasPrefix(rec.Standby, standbyDir) {
		_ = os.Remove(rec.Standby)
		_ = os.Remove(filepath.Dir(rec.Standby))
	}
}
