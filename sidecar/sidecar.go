// Package sidecar is one agent's process: it takes the name, connects, serves the
// inbox and the tools, and ends cleanly. A command that does not stay uses [OneShot].
//
//	agent, err := sidecar.Start(ctx, sidecar.Config{Home: home, Space: "shop", Agent: "bob", Program: "meshmail"})
//	defer agent.Close()
//	c, err := client.Dial(ctx, agent.Socket())
package sidecar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/artifact"
	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/inbox"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/internal/rpc"
	"github.com/meshmail/meshmail/sidecar/internal/wake"
	"github.com/meshmail/meshmail/tools/meshtools"
)

// Config is an agent's settings. Its names must be valid.
type Config struct {
	Home Home
	// Invitation, if set, is used instead of the home's keys and broker.
	Invitation   *admin.Invitation
	Space, Agent string
	// Person is the name of the user's own commands, which no agent may give itself.
	Person string
	// Repository, if set, is where Space came from. It keeps that space from now on.
	Repository  Repository
	Roles, Join []string
	// From, unless empty, limits whose requests the agent takes.
	From []string
	// Budget is the default size of an answer; Claims, how many requests the agent holds at once.
	Budget, Claims int
	Limits         admin.Limits
	// Depth is how many runs of an agent CLI this process is inside.
	Depth int
	// Program is the meshmail binary, which starts the broker. Command tells others what holds the name.
	Program, Command string
	// Route is as in wake.NewHost.
	Route wake.Route
	// SetRoles, if set, serves the agent's own change of roles in place of Sidecar.HoldRoles.
	SetRoles func(ctx context.Context, roles []string) error
	// OnRevoked, if set, is told when the broker refuses a started sidecar for good. It should lead to Close, which frees the name.
	OnRevoked func(error)
	Log       *slog.Logger
}

const (
	// closeTimeout bounds the last writes to a broker that may be gone.
	closeTimeout = 2 * time.Second
	// heartbeat is how stale "last seen" can be for an agent that was killed.
	heartbeat = 5 * time.Minute
)

// Sidecar is a running agent.
type Sidecar struct {
	*meshtools.Agent
	// Waking follows the host's turns and paces its notices.
	Waking *wake.Host
	// shared says that other machines may use the mesh.
	shared bool
	cfg    Config
	name   *nameLock // nil for a one-shot command that need not be the only reader

	changingRoles sync.Mutex

	life     context.Context
	end      context.CancelFunc
	serving  sync.WaitGroup
	listener net.Listener
}

// Start takes the agent's name, joins the mesh and serves JSON-RPC on a Unix
// socket. It fails with a *HeldError if another process has the name.
func Start(ctx context.Context, cfg Config) (*Sidecar, error) {
	s, err := open(ctx, cfg, true)
	if err != nil {
		return nil, err
	}
	if err := s.serveUnderName(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// StartNumbered is Start under cfg's name, or if that is empty under base with the lowest free number.
func StartNumbered(ctx context.Context, cfg Config, base string) (*Sidecar, error) {
	if cfg.Agent != "" {
		return Start(ctx, cfg)
	}
	if cfg.Invitation != nil {
		return startInvited(ctx, cfg)
	}
	cfg.Agent = base
	for n := 2; ; n++ {
		if s, err := Start(ctx, cfg); !errors.Is(err, message.Conflict) {
			return s, err
		}
		cfg.Agent = fmt.Sprintf("%.58s-%d", base, n)
	}
}

// startInvited takes the first free name of an invitation.
func startInvited(ctx context.Context, cfg Config) (s *Sidecar, err error) {
	for _, cred := range cfg.Invitation.Agents {
		cfg.Agent = cred.Agent
		if s, err = Start(ctx, cfg); !errors.Is(err, message.Conflict) && !errors.Is(err, message.Denied) {
			return s, err
		}
	}
	if n := len(cfg.Invitation.Agents); n > 1 {
		err = fmt.Errorf("none of the invitation's %d names is free; of the last: %w", n, err)
	}
	return nil, err
}

// OpenWithoutName joins the mesh without taking the name, for work that needs no inbox.
func OpenWithoutName(ctx context.Context, cfg Config) (*Sidecar, error) { return open(ctx, cfg, false) }

func open(ctx context.Context, cfg Config, exclusive bool) (_ *Sidecar, err error) {
	defer func() { err = cfg.Home.explainSandbox(err) }()
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)).With("space", cfg.Space, "agent", cfg.Agent)
	if err := cfg.Home.prepare(); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(cfg.Home.AgentDir(cfg.Space, cfg.Agent), 0o700); err != nil {
		return nil, err
	}
	if cfg.Repository != "" {
		if err := cfg.Home.Tie(cfg.Repository, cfg.Space); err != nil {
			cfg.Log.Debug("the repository would not keep its space if it were moved", "err", err)
		}
	}
	s := &Sidecar{cfg: cfg}
	if exclusive {
		if s.name, err = lockName(ctx, cfg); err != nil {
			return nil, err
		}
	}
	conn, shared, err := connect(ctx, cfg)
	if err != nil {
		s.name.release()
		return nil, err
	}
	box := inbox.New(conn, inbox.Options{Roles: cfg.Roles, From: cfg.From, Claims: cfg.Claims, Render: framing.Inbox, Log: cfg.Log})
	s.shared = shared
	dir, _ := os.Getwd()
	s.Waking = wake.NewHost(box, cfg.Route)
	s.Agent = &meshtools.Agent{Conn: conn, Inbox: box,
		Artifacts: artifact.NewStore(conn), Dir: dir, Private: string(cfg.Home),
		Depth: cfg.Depth, Say: s.Waking.Say, Budget: cmp.Or(cfg.Budget, message.DefaultBudget),
	}
	if s.SetRoles = cfg.SetRoles; s.SetRoles == nil {
		s.SetRoles = s.HoldRoles
	}
	place := followPlace(dir)
	s.Host = func() directory.Pulse {
		pulse := s.Waking.Pulse()
		pulse.Place = place()
		return pulse
	}
	s.life, s.end = context.WithCancel(context.Background())
	return s, nil
}

// serveUnderName does what sets a running sidecar apart from a one-shot command.
func (s *Sidecar) serveUnderName(ctx context.Context) (err error) {
	if err := s.Conn.Directory.TakeName(ctx, s.cfg.Roles, s.shared, s.Pulse); err != nil {
		return err
	}
	for _, channel := range s.cfg.Join {
		if _, err := s.Inbox.Join(ctx, channel, "", inbox.DefaultReplay); err != nil {
			return err
		}
	}
	if err := s.Inbox.Open(ctx); err != nil {
		return err
	}
	s.storeReminder(ctx, readReminder(s.cfg))
	if s.listener, err = s.name.listen(ctx); err != nil {
		return err
	}
	s.serving.Go(s.accept)
	s.serving.Go(s.keepLastSeen)
	if s.cfg.OnRevoked != nil {
		s.Conn.Store.OnRevoked(s.cfg.OnRevoked)
	}
	s.cfg.Log.Debug("serving", "socket", s.Socket(), "roles", s.cfg.Roles)
	return nil
}

// Socket returns the path of the sidecar's socket.
func (s *Sidecar) Socket() string { return s.name.holder.Socket }

// Serve answers JSON-RPC on conn until its input ends or the sidecar closes.
func (s *Sidecar) Serve(conn io.ReadWriteCloser) { rpc.Serve(s.life, conn, s.Agent, s.Waking) }

func (s *Sidecar) accept() {
	for {
		conn, err := s.listener.Accept()
		switch {
		case err == nil:
			s.serving.Go(func() { s.Serve(conn) })
		case errors.Is(err, net.ErrClosed):
			return
		default:
			s.cfg.Log.Warn("a connection was not accepted", "err", err)
			time.Sleep(100 * time.Millisecond)
		}
	}
}

func (s *Sidecar) keepLastSeen() {
	for {
		if err := s.Artifacts.Tidy(s.life); err != nil && s.life.Err() == nil {
			s.cfg.Log.Warn("old artifacts were not collected", "err", err)
		}
		select {
		case <-s.life.Done():
			return
		case <-time.After(heartbeat):
			s.storeLastSeen(s.life)
		}
	}
}

// storeLastSeen rewrites the agent's card, whose time is the roster's "last seen".
func (s *Sidecar) storeLastSeen(ctx context.Context) {
	if err := s.Conn.Directory.UpdateCard(ctx, func(card *directory.Card) {
		if s.listener != nil { // a one-shot command can come from anywhere
			card.Place = s.Host().Place
		}
	}); err != nil {
		s.cfg.Log.Debug("last seen was not stored", "err", err)
	}
}

// Close ends every connection, stores the read position and frees the name.
func (s *Sidecar) Close() {
	s.end()
	served := s.listener != nil
	if served {
		_ = s.listener.Close()
	}
	s.serving.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	// A one-shot command's claims are left to lapse: the next command may be the reply.
	if err := s.Inbox.Close(ctx, served); err != nil {
		s.cfg.Log.Debug("the last read position was not stored", "err", err)
	}
	if served || time.Since(s.Conn.Directory.Card().Written) > time.Minute {
		s.storeLastSeen(ctx)
	}
	s.Conn.Close()
	s.name.release()
}
