package sidecar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/broker"
)

// Node returns the broker of a cluster node's folder.
func Node(dir, program string) (broker.Local, error) {
	dir, err := filepath.Abs(dir)
	if _, missing := os.Stat(filepath.Join(dir, admin.NodeConfig)); missing != nil {
		err = fmt.Errorf("that is not a folder that `meshmail cluster init` wrote: %w", missing)
	} else if newer := Home(dir).Check(); !errors.Is(newer, fs.ErrNotExist) { // the first release wrote no version there
		err = cmp.Or(err, newer)
	}
	// It never uses the home, but every command needs one named.
	return broker.Local{Dir: dir, Command: []string{program, "up", "--foreground", "--node", dir, "--home", dir}}, err
}

// ServeNode runs a node in this process, from its folder, until ctx ends.
func ServeNode(ctx context.Context, node broker.Local, log *slog.Logger) error {
	config, err := admin.ReadSmallFile(filepath.Join(node.Dir, admin.NodeConfig), admin.MaxSmallFile)
	if err = cmp.Or(err, os.Chdir(node.Dir)); err != nil {
		return err
	}
	return node.Serve(ctx, string(config), nil, log)
}
