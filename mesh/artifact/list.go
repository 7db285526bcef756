package artifact

import (
	"context"
	"crypto/subtle"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/meshmail/meshmail/mesh/message"
)

// Entry is one of the agent's own artifacts.
type Entry struct {
	// ID is the artifact's id if the agent can recover it, or else its name on the broker, which only Remove takes.
	ID   string `json:"id"`
	Name string `json:"name"`
	Size int64  `json:"size"`
	// Used is when it was last used or needed. It is collected once that is older than the space keeps things.
	Used     time.Time `json:"used"`
	NeededBy Need      `json:"neededBy,omitempty"`
}

// mask hides a secret for the agent alone, or uncovers one. Each file has its own pad, which hides one secret.
func (s *Store) mask(file string, secret []byte) []byte {
	masked := make([]byte, len(handle{}.secret))
	subtle.XORBytes(masked, secret, s.conn.FilePad(file)[:len(masked)])
	return masked
}

// List returns the agent's artifacts, the least recently used first.
func (s *Store) List(ctx context.Context) ([]Entry, error) {
	files, err := s.conn.Files(ctx)
	entries := []Entry{}
	for i := 0; i < len(files) && err == nil; i++ {
		if f := files[i]; len(f.Head.Data) > 0 {
			var e Entry
			e, err = s.describe(ctx, f)
			entries = append(entries, e)
		}
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return a.Used.Compare(b.Used) })
	return entries, err
}

func (s *Store) describe(ctx context.Context, f File) (Entry, error) {
	e := Entry{ID: f.ID, Used: f.Used, NeededBy: f.Need}
	h := handle{owner: s.conn.Agent(), secret: [16]byte(s.mask(f.ID, f.Head.Label))}
	var info Info
	if manifest, err := h.cipher().Open(nil, nonce(headNumber), f.Head.Data, nil); err == nil && json.Unmarshal(manifest, &info) == nil {
		h.check = checkOf(manifest)
		e.ID, e.Name, e.Size = h.String(), info.Name, info.Size
		return e, nil
	}
	// An older release stored it, or another credential did. Its pieces still give its size.
	n, err := s.conn.CountPieces(ctx, f.ID)
	if n <= 0 || err != nil {
		return e, err
	}
	last, err := s.conn.GetPiece(ctx, h.owner, f.ID, strconv.Itoa(n-1))
	e.Size = int64(n-1)*pieceSize + int64(max(0, len(last.Data)-h.cipher().Overhead()))
	return e, err
}

// Remove deletes some of the agent's artifacts, each named as in an Entry. It deletes none
// if one is not there, or, without force, if one is still needed.
func (s *Store) Remove(ctx context.Context, ids []string, force bool) error {
	files, err := s.conn.Files(ctx)
	if err != nil {
		return err
	}
	byID := make(map[string]File, len(files))
	for _, f := range files {
		byID[f.ID] = f
	}
	doomed := map[string]bool{}
	for _, id := range ids {
		file, err := s.fileOf(id)
		switch f := byID[file]; {
		case err != nil:
			return err
		case len(f.Head.Data) == 0:
			return message.NotFound.Errorf("%s has no artifact %s: the id is wrong, or it is gone", s.conn.Agent(), strings.TrimSpace(id))
		case f.Need != "" && !force:
			return message.Conflict.Errorf("%s needs artifact %s, so nothing was removed; --force removes it all the same", f.Need, strings.TrimSpace(id))
		}
		doomed[file] = true
	}
	for file := range doomed {
		if err := s.conn.RemoveFile(ctx, byID[file]); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counted = time.Time{}
	clear(s.fresh)
	return nil
}

func (s *Store) fileOf(id string) (string, error) {
	if raw, err := hex.DecodeString(strings.TrimSpace(id)); err == nil && len(raw) == fileBytes {
		return hex.EncodeToString(raw), nil
	}
	h, err := parse(id)
	if err == nil && h.owner != s.conn.Agent() {
		err = message.Denied.Errorf("only its owner can remove artifact %s: act as %s", h, h.owner)
	}
	return h.file(), err
}

// Pin keeps one of the agent's artifacts from being collected until release is called or the process ends.
func (s *Store) Pin(id string) (release func(), err error) {
	file, err := s.fileOf(id)
	if err != nil {
		return nil, err
	}
	return s.conn.Putting(file)
}

// Needed counts the agent's artifacts that unread mail, an open request or a dead letter carries.
func (s *Store) Needed(ctx context.Context) (n int, err error) {
	files, _, err := s.conn.files(ctx)
	for _, f := range files {
		if f.Need != "" {
			n++
		}
	}
	return n, err
}
