package doctor

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/broker"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/mesh/observe"
)

func (d *doctor) disk() {
	dir := string(d.Home)
	free, err := broker.FreeBytes(dir)
	for errors.Is(err, fs.ErrNotExist) {
		dir = filepath.Dir(dir)
		free, err = broker.FreeBytes(dir)
	}
	switch quoted := shellescape.Quote(dir); {
	case err != nil:
		d.find(Problem, "disk", "ls -ld "+quoted, "%s cannot be used: %v", dir, err)
	case free < d.LeastFree || d.Home.Broker("").Full():
		d.find(Problem, "disk", "df -h "+quoted, "%d MiB is free, and sends are refused when the disk is full: make room on it", free>>20)
	default:
		d.find(OK, "disk", "", "%d MiB is free", free>>20)
	}
}

// private finds a secret that other users can get at.
func (d *doctor) private(path, mode string) {
	if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o077 != 0 {
		d.find(Problem, "credentials", "chmod "+mode+" "+shellescape.Quote(path), "other users have access to %s", path)
	}
}

// connect checks the credential and the broker, and returns nil if there is no space to look at.
func (d *doctor) connect(ctx context.Context) *observe.Observer {
	if d.Creds != "" {
		conn := d.invited(ctx, "credentials", d.Creds, d.Agent)
		if conn == nil {
			return nil
		}
		d.find(OK, "broker", "", "it takes the invitation of %s", d.Agent)
		return observe.New(conn)
	}
	local := d.Home.Broker(d.Program)
	keys := d.keys(local)
	if keys == nil {
		return nil
	}
	d.damage(local)
	address, running := local.Running()
	route := keys.Route(address.Dial)
	restart := d.Meshmail + " down && " + d.Meshmail + " up"
	switch {
	case route.Dial == nil:
		d.servers(ctx, route.Servers)
		restart, address.Addr = "", strings.Join(route.Servers, ", ")
	case !running && (local.Stopped() || keys.Network.Listen != ""):
		d.find(Problem, "broker", d.Meshmail+" up", "it is stopped, and sidecars that are running or remote will not start it")
		return nil
	case running && local.OutOfFiles() != nil:
		d.find(Problem, "broker", "ulimit -Hn", "%v", local.OutOfFiles())
		return nil
	case !running:
		d.find(Note, "broker", d.Meshmail+" up", "it is not running, so no mailbox was checked; the next command starts it")
		return nil
	case !address.Repairs:
		d.find(Note, "broker", restart, "it is an earlier meshmail's, which neither finds nor repairs damage; restart the agents that still run that one, too")
	}
	conn, err := keys.ConnectExisting(d.Space, route)
	switch {
	case errors.Is(err, message.Denied):
		d.find(Note, "space", d.command("status"), "the broker does not know space %s under these keys; a space exists from its first command", d.Space)
	case errors.Is(err, broker.ErrSandbox):
		d.find(Problem, "sandbox", d.Meshmail+" doctor    # outside the sandbox", "%v", err)
	case err != nil:
		d.find(Problem, "broker", cmp.Or(restart, startNode), "%v", err)
	default:
		d.find(OK, "broker", "", "it takes this home's keys, at %s", address.Addr)
		return observe.New(conn)
	}
	return nil
}

// keys returns nil unless the home has sound ones.
func (d *doctor) keys(local broker.Local) *admin.Keys {
	dir := d.Home.Path("keys")
	fromBackup := "cp -a BACKUP/keys " + shellescape.Quote(string(d.Home))
	if err := d.Home.Check(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		d.find(Problem, "home", "go install github.com/meshmail/meshmail/cmd/meshmail@latest", "%v", err)
		return nil
	}
	keys, err := admin.ReadKeys(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist) && local.HasData():
		d.find(Problem, "credentials", fromBackup, "the keys are gone from %s, and the stored mail opens only with them", dir)
	case errors.Is(err, fs.ErrNotExist):
		d.find(Note, "home", d.command("status"), "%s has not been used yet", d.Home)
	case err != nil:
		d.find(Problem, "credentials", fromBackup, "%v", err)
	default:
		d.find(OK, "credentials", "", "the keys in %s are sound", dir)
		d.private(dir, "700")
		return keys
	}
	return nil
}

const startNode = "meshmail up    # on that machine; for a cluster's node, with --node FOLDER"

func (d *doctor) servers(ctx context.Context, servers []string) (reached bool) {
	for _, server := range servers {
		conn, err := (&net.Dialer{Timeout: 2 * time.Second}).DialContext(ctx, "tcp", server[strings.LastIndexByte(server, '/')+1:])
		if err != nil {
			d.find(Problem, "broker", startNode, "%s cannot be reached: %v", server, err)
			continue
		}
		_, reached = conn.Close(), true
	}
	return reached
}
