// Package broker runs nats-server inside meshmail, and checks and repairs its files.
//
// A [Local] is the broker of one folder. Whoever needs it first starts it, as a process of its own:
//
//	local := broker.Local{Dir: dir, Command: []string{program, "up", "--foreground"}}
//	conn, err := local.Dial() // runs Command unless the broker is up
//	wasRunning, err := local.Stop(ctx)
//
// That process calls [Local.Serve]. Before nats-server starts, store.go compares its files with the manifest, and
// repair.go mends them (replica.go on a cluster's node). watch.go checks them while it runs.
package broker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
	"github.com/nats-io/nats-server/v2/server"
)

// ErrRunning is Serve's error when the folder already has a broker.
var ErrRunning = errors.New("a broker is already running in this home")

// Serve runs a broker with a nats-server configuration until ctx ends or its folder is deleted.
// operate is nil for a cluster's node.
func (l Local) Serve(ctx context.Context, config string, operate Operate, log *slog.Logger) error {
	if err := os.MkdirAll(l.Dir, 0o700); err != nil {
		return err
	}
	// Other processes take the lock briefly to see whether a broker runs, so one failed try proves nothing.
	lock := flock.New(l.path(runningFile))
	try, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
	defer cancel()
	if _, err := lock.TryLockContext(try, time.Millisecond); errors.Is(err, context.DeadlineExceeded) {
		return ErrRunning
	} else if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	l.remove(addressFile, stoppedFile, outOfFilesLink)
	defer l.remove(addressFile)

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	b := &broker{stop: stop, config: config, operate: operate, store: store{Local: l, node: operate == nil, log: log, manifest: readManifest(l.Dir), seen: map[string]fault{}}}
	for {
		err := b.run(ctx)
		switch l.remove(addressFile); {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, errRestart) && b.writeFailed:
			time.Sleep(failedPause)
		case errors.Is(err, errRestart):
		case outOfSpace(err.Error()) && (b.served || b.node):
			log.Error("the disk is full; the broker waits for room", "err", err)
			for full := true; full && ctx.Err() == nil; full = l.Full() {
				time.Sleep(diskEvery)
			}
		default:
			return explainLimit(err)
		}
	}
}

const (
	diskEvery  = 250 * time.Millisecond
	storeEvery = 2 * time.Second
	// The files are checked one storeEvery later for each streamsPerTick streams.
	streamsPerTick = 100
	// failedPause keeps a disk that fails every write from restarting nats-server in a tight loop.
	failedPause = 100 * time.Millisecond
)

// errRestart makes Serve start nats-server again.
var errRestart = errors.New("nats-server must start again")

// broker runs nats-server, and restarts it whenever its files need repair.
type broker struct {
	store
	config string
	// stop ends Serve, as its context does.
	stop func()
	// operate is nil on a cluster's node, which has no keys.
	operate Operate
	// served says that clients have been let in, and reconciled that the streams agree with each other, so they may be.
	served, reconciled bool
	// short holds the streams that must be repaired before the next run, and passes counts the runs that were only for reconciling.
	short  []suspect
	passes int
}

// run checks the store, and runs nats-server once.
func (b *broker) run(ctx context.Context) error {
	opts, err := b.options(ctx)
	if err != nil {
		return err
	}
	b.root = filepath.Join(opts.StoreDir, server.JetStreamStoreDir)
	b.UseReserve()
	if err := b.prepare(ctx, opts); err != nil {
		return err
	}
	// No client may connect before the streams are reconciled. Nobody knows a random port until the address file
	// is written, so a broker with a fixed port first runs on a random one.
	hidden := !b.reconciled && opts.Port != server.RANDOM_PORT
	if hidden {
		opts.Host, opts.Port = "127.0.0.1", server.RANDOM_PORT
	}
	events := &serverLog{store: &b.store, fatal: make(chan error, 1), failed: make(chan error, 1), damaged: make(chan struct{}, 1)}
	srv, err := server.NewServer(opts)
	if err != nil {
		return err
	}
	srv.SetLogger(events, false, false)
	srv.Start()
	stop := sync.OnceFunc(func() { srv.Shutdown(); srv.WaitForShutdown() })
	defer stop()
	for srv.Addr() == nil {
		select {
		case err := <-events.fatal:
			return err
		case <-time.After(200 * time.Microsecond):
		}
	}
	if !b.reconciled {
		if b.short, err = b.reconcile(ctx, srv, b.operate); err != nil {
			b.log.Error("the streams could not all be checked against each other", "err", err) // the next start tries again
		}
		b.passes++
		if b.reconciled = b.short == nil || b.passes > 3; hidden || !b.reconciled {
			return errRestart
		}
	}
	b.passes = 0
	if err := b.serve(ctx, srv, opts, events); ctx.Err() == nil {
		return err
	}
	b.remove(addressFile)
	damaged, err := b.watch(srv, 0)
	if b.node {
		// This hands each stream that the node leads to a peer, and gives the peers a second to take over.
		srv.LameDuckShutdown()
	}
	stop()
	if suspects, _, checkErr := b.check(); !b.node && checkErr == nil {
		err = cmp.Or(err, b.repair(suspects))
	}
	b.Clean = err == nil && !damaged && !b.writeFailed
	b.save()
	return err
}

// prepare makes the store fit to open, and decides whether its streams must be reconciled.
func (b *broker) prepare(ctx context.Context, opts *server.Options) error {
	suspects, changed, err := b.check()
	if err != nil {
		return err
	}
	if b.node {
		b.reconciled, err = true, b.replaceReplicas(ctx, opts, suspects)
	} else {
		suspects = slices.DeleteFunc(suspects, func(c suspect) bool {
			return slices.ContainsFunc(b.short, func(short suspect) bool { return short.key == c.key })
		})
		err = b.repair(append(suspects, b.short...))
		incidents, _ := b.Incidents()
		if b.passes == 0 {
			b.reconciled = len(b.Streams) == 0 || b.Clean && !changed && !b.lacksFolder() && !slices.ContainsFunc(incidents, untold)
		}
	}
	if err != nil {
		return err
	}
	b.short, b.Clean, b.writeFailed = nil, false, false
	clear(b.seen)
	b.save()
	return nil
}

// serve lets clients in, and looks after the disk and the store until ctx ends or nats-server must stop.
func (b *broker) serve(ctx context.Context, srv *server.Server, opts *server.Options, events *serverLog) error {
	var refusing refusal
	defer refusing.end()
	full := false
	checkDisk := func() {
		b.UseReserve()
		was := full
		var err error
		switch full = b.Full(); {
		case b.node:
		case full && !was:
			b.log.Error("the disk is full, so sends are refused until it has room", "dir", b.Dir)
			err = refusing.begin(srv, b.operate, b.fullError())
		case was && !full:
			b.log.Info("the disk has room again")
			refusing.end()
		}
		if err != nil {
			b.log.Warn("sends are not refused in every space", "err", err)
		}
	}
	checkDisk()
	a := Address{Addr: srv.Addr().String(), PID: os.Getpid(), System: runtime.GOOS, Repairs: true}
	if opts.HTTPPort != 0 {
		a.Monitor = monitorAddress(opts.HTTPPort)
	}
	address, _ := json.Marshal(a)
	if err := renameio.WriteFile(b.path(addressFile), address, 0o600); err != nil {
		return err
	}
	b.served = true
	b.log.Info("the broker is up", "addr", a.Addr, "pid", a.PID)
	disk, files := time.NewTicker(diskEvery), time.NewTicker(storeEvery)
	defer disk.Stop()
	defer files.Stop()
	var ticks int64
	for memory := new(allocations); ; {
		if !full && !b.node {
			_ = b.fillReserve() // if the disk has just filled, the next check finds that
		}
		select {
		case <-ctx.Done():
			return nil
		case err := <-events.fatal:
			return err
		case err := <-events.failed:
			if b.writeFailed = true; b.node {
				return err // the other nodes go on without this one
			}
		case <-disk.C:
			checkDisk()
			if b.checkOpenFiles(); b.Stopped() {
				b.stop()
			}
		case <-events.damaged:
			if b.damaged(srv, math.MaxInt64) {
				return errRestart
			}
		case <-files.C:
			memory.releaseIfIdle()
			if _, err := os.Stat(b.path(runningFile)); errors.Is(err, os.ErrNotExist) {
				return fmt.Errorf("the broker's folder was deleted: %w", err)
			}
			// Checking every file takes time and memory, so a large store is checked less often.
			if ticks++; ticks > int64(len(b.Streams))/streamsPerTick {
				if !b.writeFailed && b.damaged(srv, ticks*rereadBytes) {
					return errRestart
				}
				ticks = 0
			}
		}
		// A stream that has failed to write refuses every write until the server starts again. With no room at all it could not start.
		if b.writeFailed && b.UseReserve() {
			return errRestart
		}
	}
}

func (b *broker) damaged(srv *server.Server, reread int64) bool {
	damaged, err := b.watch(srv, reread)
	if err != nil {
		b.log.Warn("the store could not be checked", "err", explainLimit(err))
	}
	return damaged
}

func (b *broker) options(ctx context.Context) (*server.Options, error) {
	opts := &server.Options{NoSigs: true}
	if err := opts.ProcessConfigString(b.config); err != nil {
		return nil, fmt.Errorf("the broker's configuration: %w", err)
	}
	// By default, a node that has handed over would take two minutes to let its clients go.
	opts.LameDuckGracePeriod, opts.LameDuckDuration = time.Millisecond, 100*time.Millisecond
	// Left unset, the limit would stay at three quarters of what was free at the start.
	if opts.JetStreamMaxStore <= 0 {
		opts.JetStreamMaxStore = 1 << 60
	}
	if port := b.Monitor(); port != 0 {
		if err := CheckFree(ctx, monitorAddress(port)); err != nil {
			b.log.Warn("the broker runs without monitoring", "err", err) // mail matters more
		} else {
			opts.HTTPHost, opts.HTTPPort = monitorHost, port
		}
	}
	return opts, nil
}
