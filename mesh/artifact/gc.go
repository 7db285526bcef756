package artifact

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// File is one of the agent's artifacts, or what a put has stored of one.
type File struct {
	ID   string
	Head Piece
	// Used is when it was last used or needed.
	Used time.Time
	Need Need
}

// files returns the agent's artifacts with all their needs but Running, and how long the space keeps things.
func (c *client) files(ctx context.Context) (files []File, keep time.Duration, err error) {
	if used, err := c.FilesUsed(ctx, false); used == 0 {
		return nil, 0, err
	}
	if keep, err = c.Feeds.KeepTime(ctx); err != nil {
		return nil, 0, err
	}
	if err := c.Store.Each(ctx, wire.FileStream(c.Agent()), store.Query{Seq: 1, Filter: wire.Piece(c.Agent(), "*", HeadPiece)}, func(s store.Message) {
		if head, err := asPiece(s); err == nil {
			files = append(files, File{ID: wire.FromEnd(s.Subject, 1), Head: head})
		}
	}); err != nil {
		return nil, 0, err
	}
	// A younger hold may be that of a send that is still under way.
	all, err := c.uses(ctx, c.Now().Add(-max(min(keep, time.Hour), c.Store.Patience())))
	if err != nil {
		return nil, 0, err
	}
	for i, f := range files {
		all.add(f.ID, "", f.Head.Written)
		files[i].Need, files[i].Used = all[f.ID].need, all[f.ID].last
	}
	return files, keep, nil
}

// Files returns the agent's artifacts.
func (c *client) Files(ctx context.Context) ([]File, error) {
	files, _, err := c.files(ctx)
	if err != nil {
		return nil, err
	}
	return files, c.findRunning(ctx, files)
}

// findRunning sets the need of those files that a live process is storing or has pinned.
func (c *client) findRunning(ctx context.Context, files []File) error {
	for some := range slices.Chunk(files, 64) {
		absent := make([]func() bool, len(some))
		for i, f := range some {
			absent[i] = c.Store.Signals.Probe(wire.Putting(c.Agent(), f.ID))
		}
		// A request that a stream answers gives a cluster time to say "no responders".
		_, err := c.Store.Info(ctx, wire.FileStream(c.Agent()))
		for i := range some {
			if !absent[i]() {
				some[i].Need = Running
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// CollectFiles removes the agent's artifacts that nobody has used or needed for
// as long as the space keeps things, and the pieces of puts that died.
func (c *client) CollectFiles(ctx context.Context) error {
	files, keep, err := c.files(ctx)
	if keep == 0 {
		return err
	}
	cutoff, present := c.Now().Add(-keep), map[string]bool{}
	var old []File
	for _, f := range files {
		if present[f.ID] = true; len(f.Head.Data) == 0 || f.Need == "" && !f.Used.After(cutoff) {
			f.Need = ""
			old = append(old, f)
		}
	}
	if err := c.findRunning(ctx, old); err != nil {
		return err
	}
	for _, f := range old {
		if f.Need != "" {
			continue
		}
		if err := c.RemoveFile(ctx, f); err != nil && !errors.Is(err, message.Conflict) {
			return err
		}
	}
	return c.dropPacked(ctx, cutoff.Add(-keep), present)
}

// RemoveFile removes an artifact. It fails with message.Conflict if that was used or finished since it was listed.
func (c *client) RemoveFile(ctx context.Context, f File) error {
	// A stream that has no room for the empty head has none for a use either.
	if _, err := c.PutHead(ctx, f.ID, Piece{Revision: f.Head.Revision}); err != nil && message.CodeOf(err) != message.Full {
		return err
	}
	return c.DropFile(ctx, f.ID)
}

// DropFile removes an artifact's pieces.
func (c *client) DropFile(ctx context.Context, id string) error {
	me, stream := c.Agent(), wire.FileStream(c.Agent())
	return errors.Join(c.Store.Purge(ctx, stream, wire.Hold(me+"."+id+".*", "*"), 0), c.Store.Purge(ctx, stream, wire.Piece(me, id, "*"), 0))
}

// dropPacked removes the old records whose artifacts are gone.
func (c *client) dropPacked(ctx context.Context, cutoff time.Time, present map[string]bool) error {
	var gone []string
	err := c.Store.Each(ctx, wire.FileStream(c.Agent()), store.Query{Seq: 1, Filter: wire.Packed(c.Agent(), "*")}, func(s store.Message) {
		var record PackedRecord
		if wire.Decode(s.Data, &record) == nil && !present[record.File] && s.Time.Before(cutoff) {
			gone = append(gone, s.Subject)
		}
	})
	for _, subject := range gone {
		if err == nil {
			err = c.Store.Purge(ctx, wire.FileStream(c.Agent()), subject, 0)
		}
	}
	return err
}
