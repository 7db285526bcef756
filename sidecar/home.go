package sidecar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/broker"
)

// Home is the absolute path of the folder that holds a machine's keys, broker and name locks.
type Home string

// DefaultHome returns meshmail's folder within the user's state folder.
func DefaultHome() (Home, error) {
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return Home(filepath.Join(state, "meshmail")), nil
	}
	user, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w: give --home or MESHMAIL_HOME", err)
	}
	return Home(filepath.Join(user, ".local", "state", "meshmail")), nil
}

// Path returns the path of a file in the home.
func (h Home) Path(names ...string) string { return filepath.Join(string(h), filepath.Join(names...)) }

// AgentDir returns the folder of an agent's local records.
func (h Home) AgentDir(space, agent string) string { return h.Path("spaces", space, agent) }

// Keys returns the home's keys, after making the home if it is new.
func (h Home) Keys() (*admin.Keys, error) {
	if err := h.prepare(); err != nil {
		return nil, err
	}
	keys, err := admin.ReadKeys(h.Path("keys"))
	if !errors.Is(err, fs.ErrNotExist) {
		return keys, err
	}
	// Under new keys every mailbox would look empty. A broker that a rival has just started has keys by now.
	if h.Broker("").HasData() {
		if keys, err = admin.ReadKeys(h.Path("keys")); err != nil {
			err = fmt.Errorf("the stored mail opens only with its keys: put them back, or remove %s to start afresh: %w", h.Path("broker"), err)
		}
		return keys, err
	}
	return admin.MakeKeys(h.Path("keys"))
}

func (h Home) prepare() error {
	h.Broker("").UseReserve() // a command writes a little before it reaches the broker
	if err := h.Check(); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := cmp.Or(os.MkdirAll(string(h), 0o700), renameio.WriteFile(h.Path(admin.FormatFile), []byte(admin.FolderFormat), 0o600)); err != nil {
		return fmt.Errorf("the home folder cannot be made: %w", err)
	}
	return nil
}

// explainSandbox adds what to allow to an error that a sandbox gives. A file's own modes give another.
func (h Home) explainSandbox(err error) error {
	if _, file := errors.AsType[*fs.PathError](err); file && (errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.EPERM)) {
		return fmt.Errorf("%w. If this runs in a sandbox, use meshmail's MCP tools, or let the sandbox write to %s and connect to 127.0.0.1", err, h)
	}
	return err
}

// Check fails unless the home exists, in a format that this release reads.
func (h Home) Check() error {
	format, err := admin.ReadSmallFile(h.Path(admin.FormatFile), admin.MaxSmallFile)
	if err != nil {
		return fmt.Errorf("the home folder cannot be used: %w", err)
	}
	if found := strings.TrimSpace(string(format)); found != admin.FolderFormat {
		return fmt.Errorf("%s has format %.20q and this meshmail reads format %s: upgrade it", h, found, admin.FolderFormat)
	}
	return nil
}

// Broker returns the home's broker. program is the meshmail binary that starts it.
func (h Home) Broker(program string) broker.Local {
	return broker.Local{Dir: h.Path("broker"), Command: []string{program, "up", "--foreground", "--home", string(h)}}
}

// ServeBroker runs the home's broker in this process until ctx ends.
func (h Home) ServeBroker(ctx context.Context, log *slog.Logger) error {
	keys, err := h.Keys()
	if err != nil {
		return err
	}
	local := h.Broker("")
	config, err := keys.ServerConfig(local.Dir, h.Spaces())
	if err != nil {
		return err
	}
	return local.Serve(ctx, config, func(space string, dial func() (net.Conn, error)) (*mesh.Conn, error) {
		route := keys.Route(dial)
		route.Dial = dial // even if the home's mesh has moved elsewhere
		return keys.ConnectExisting(space, route)
	}, log)
}

// Agents returns the names that have been used in a space from this home.
func (h Home) Agents(space string) []string { return h.list("spaces", space) }

// list returns the names in a folder of the home, which need not exist.
func (h Home) list(folder ...string) (names []string) {
	entries, _ := os.ReadDir(h.Path(folder...))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// WriteQuickly replaces a private file so that nobody reads half of it. It does not
// sync, which suits a record that dies with its process or can be lost.
func WriteQuickly(path string, data []byte) error {
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
