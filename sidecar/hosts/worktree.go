package hosts

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar"
)

const ownerVersion = 1

// owner is the record, in an agent's folder, of the worktree that its name belongs to.
type owner struct {
	Version int `json:"version"`
	sidecar.Worktree
}

func (w *Window) ownerFile(name string) string {
	return filepath.Join(w.cfg.Home.AgentDir(w.cfg.Space, name), "worktree.json")
}

func (w *Window) ownerOf(name string) (o owner, err error) {
	data, err := os.ReadFile(w.ownerFile(name))
	if err == nil && (json.Unmarshal(data, &o) != nil || o.Version != ownerVersion) {
		err = errors.New("the record of its worktree cannot be read")
	}
	return o, err
}

// baseName returns the name of the first window in this checkout.
func (w *Window) baseName() string {
	if w.worktree.Dir == "" {
		return w.host.name
	}
	folder := message.MakeName(filepath.Base(w.worktree.Dir), 48)
	if !strings.ContainsFunc(folder, notDigit) { // claude-2 is the main checkout's
		folder = "wt" + folder
	}
	return w.host.name + "-" + folder
}

func notDigit(r rune) bool { return r < '0' || r > '9' }

// numbered reports whether name is base, with or without a window's number.
func numbered(name, base string) bool {
	number, ok := strings.CutPrefix(name, base+"-")
	return name == base || ok && !strings.ContainsFunc(number, notDigit)
}

// belongsHere reports whether a new conversation in this checkout may have a name.
func (w *Window) belongsHere(name string) bool {
	if !numbered(name, w.baseName()) {
		return false
	}
	o, err := w.ownerOf(name)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	if _, err := os.Stat(o.GitDir); err == nil && o.GitDir != w.worktree.GitDir {
		return false // its worktree still exists, though it may have been moved away from here
	}
	// Worktrees that moved with their repository keep their names.
	_, err = os.Stat(o.Repository)
	return o.Dir == w.worktree.Dir || errors.Is(err, fs.ErrNotExist) && filepath.Base(o.Dir) == filepath.Base(w.worktree.Dir)
}

// claim makes a name this worktree's, unless it is another's: two folders can give the same name.
func (w *Window) claim(name string) (bool, error) {
	path := w.ownerFile(name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return false, err
	}
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return false, err
	}
	defer func() { _ = lock.Close() }()
	if !w.belongsHere(name) {
		return false, nil
	}
	return true, renameio.WriteFile(path, marshal(owner{ownerVersion, w.worktree}), 0o600)
}

// start starts a sidecar under cfg's name, or under this checkout's lowest free one.
func (w *Window) start(ctx context.Context, cfg sidecar.Config) (*sidecar.Sidecar, error) {
	if cfg.Agent != "" || w.worktree.Dir == "" {
		return sidecar.StartNumbered(ctx, cfg, w.host.name)
	}
	if _, err := cfg.Home.Keys(); err != nil { // which makes a new home before claim writes in it
		return nil, err
	}
	base := w.baseName()
	cfg.Agent = base
	for n := 2; ; n++ {
		ours, err := w.claim(cfg.Agent)
		if err != nil {
			return nil, err
		}
		if ours {
			if agent, err := sidecar.Start(ctx, cfg); !errors.Is(err, message.Conflict) {
				return agent, err
			}
		}
		cfg.Agent = fmt.Sprintf("%s-%d", base, n)
	}
}

// mailElsewhere tells a window in a worktree of unread mail that a sender may have meant for it: under the
// main checkout's names, or those that the worktree had before it was moved. It is empty if there is none.
func (w *Window) mailElsewhere(ctx context.Context) string {
	if w.worktree.Dir == "" {
		return ""
	}
	names := slices.DeleteFunc(w.cfg.Home.Agents(w.cfg.Space), func(name string) bool {
		o, _ := w.ownerOf(name)
		return !numbered(name, w.host.name) && (o.GitDir != w.worktree.GitDir || o.Dir == w.worktree.Dir)
	})
	if len(names) == 0 {
		return ""
	}
	op, err := sidecar.Operate(ctx, w.cfg)
	if err != nil {
		return ""
	}
	defer op.Close()
	var counts []string
	for _, name := range names {
		// Loss fails for a name that is running, whose mail has a reader.
		if loss, err := op.Loss(ctx, name); err == nil && loss.Unread > 0 {
			counts = append(counts, framing.Plural(loss.Unread, "message")+" for "+name)
		}
	}
	if len(counts) == 0 {
		return ""
	}
	return " Unread under names that are not yours, though they may once have been: " + strings.Join(counts, ", ") + ". Leave that mail, and tell your user."
}
