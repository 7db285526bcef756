// Package broker runs the embedded nats-server, and starts it for whoever
// needs it first. It is the only importer of nats-server. Start at [Local].
package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
	"github.com/nats-io/nats-server/v2/server"
)

// ErrRunning is Serve's error when the folder already has a broker.
var ErrRunning = errors.New("a broker is already running in this home")

// Serve runs a broker with a nats-server configuration until ctx ends or its folder is deleted.
func (l Local) Serve(ctx context.Context, config string, log *slog.Logger) error {
	if err := os.MkdirAll(l.Dir, 0o700); err != nil {
		return err
	}
	// Others take the lock for an instant to see whether it is held.
	lock := flock.New(l.path(runningFile))
	try, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
	defer cancel()
	if _, err := lock.TryLockContext(try, time.Millisecond); errors.Is(err, context.DeadlineExceeded) {
		return ErrRunning
	} else if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	l.forget(addressFile, stoppedFile)
	defer l.forget(addressFile)

	for {
		err := l.serve(ctx, config, log)
		if err == nil || !outOfSpace(err.Error()) {
			return err
		}
		// A stream that has failed to write refuses everything until the server starts again.
		log.Error("the disk is full; the broker waits for room", "err", err)
		l.forget(addressFile)
		for full := true; full; full = l.checkRoom() != nil {
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(250 * time.Millisecond):
			}
		}
	}
}

func outOfSpace(text string) bool { return strings.Contains(text, syscall.ENOSPC.Error()) }

func (l Local) serve(ctx context.Context, config string, log *slog.Logger) error {
	fatal := make(chan error, 1)
	var monitor string
	if port := l.Monitor(); port != 0 {
		if err := CheckFree(ctx, monitorAddress(port)); err != nil {
			log.Warn("the broker runs without monitoring", "err", err) // mail matters more
		} else {
			monitor = monitorAddress(port)
			config += fmt.Sprintf("\nhttp: %q\n", monitor)
		}
	}
	srv, err := newServer(config, serverLog{log, fatal})
	if err != nil {
		return err
	}
	srv.Start()
	defer srv.WaitForShutdown()
	defer srv.Shutdown()
	for srv.Addr() == nil {
		select {
		case err := <-fatal:
			return err
		case <-time.After(200 * time.Microsecond):
		}
	}
	address, _ := json.Marshal(Address{Addr: srv.Addr().String(), PID: os.Getpid(), Monitor: monitor})
	if err := renameio.WriteFile(l.path(addressFile), address, 0o600); err != nil {
		return err
	}
	log.Info("the broker is up", "addr", srv.Addr().String(), "pid", os.Getpid())
	for memory := new(heap); ; {
		select {
		case <-ctx.Done():
			return nil
		case err := <-fatal:
			return err
		case <-time.After(2 * time.Second):
			memory.tidy()
			shrinkBlocks(srv)
			if _, err := os.Stat(l.path(runningFile)); errors.Is(err, os.ErrNotExist) {
				return fmt.Errorf("the broker's folder was deleted: %w", err)
			}
		}
	}
}

func newServer(config string, log serverLog) (*server.Server, error) {
	hastenElections()
	opts := &server.Options{NoSigs: true}
	if err := opts.ProcessConfigString(config); err != nil {
		return nil, fmt.Errorf("the broker's configuration: %w", err)
	}
	srv, err := server.NewServer(opts)
	if err == nil {
		srv.SetLogger(log, false, false)
	}
	return srv, err
}

// serverLog passes on nats-server's warnings and errors.
type serverLog struct {
	log   *slog.Logger
	fatal chan error
}

func (serverLog) Noticef(string, ...any)          {}
func (serverLog) Debugf(string, ...any)           {}
func (serverLog) Tracef(string, ...any)           {}
func (l serverLog) Warnf(format string, v ...any) { l.log.Warn(fmt.Sprintf(format, v...)) }

func (l serverLog) Errorf(format string, v ...any) {
	text := fmt.Sprintf(format, v...)
	if l.log.Error(text); outOfSpace(text) {
		l.Fatalf("%s", text)
	}
}

func (l serverLog) Fatalf(format string, v ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
	}
}
