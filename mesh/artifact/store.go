package artifact

import (
	"bytes"
	"cmp"
	"context"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
)

// window is how many pieces are on their way at once.
const window = 4

// Store is one agent's access to artifacts. It is safe for concurrent use.
type Store struct {
	conn *client
	// Quota is how many bytes the agent may keep.
	Quota int64

	mu     sync.Mutex
	tidied time.Time
	// used is the size of the agent's artifacts when it was counted, and of those put since.
	used    int64
	counted time.Time
	// fresh is until when each of the agent's own artifacts needs no new record of its use.
	fresh  map[string]time.Time
	packed map[string]PackedRecord
}

// NewStore returns the store of conn's agent.
func NewStore(conn *mesh.Conn) *Store {
	return &Store{conn: &client{conn}, Quota: message.ArtifactQuota, fresh: map[string]time.Time{}, packed: map[string]PackedRecord{}}
}

// Tidy collects the agent's expired and abandoned artifacts, at most once an hour.
func (s *Store) Tidy(ctx context.Context) error {
	s.mu.Lock()
	due := time.Since(s.tidied) > time.Hour
	if due {
		s.tidied = time.Now()
		clear(s.fresh)
		clear(s.packed)
	}
	s.mu.Unlock()
	if !due {
		return nil
	}
	return s.conn.CollectFiles(ctx)
}

// Put stores content, holding only a few pieces in memory. Unless it succeeds there is no handle.
func (s *Store) Put(ctx context.Context, name string, content io.Reader) (Info, error) {
	if len(name) > message.MaxArtifactName || !utf8.ValidString(name) {
		return Info{}, message.Invalid.Errorf("an artifact's name must be at most %d bytes of UTF-8", message.MaxArtifactName)
	}
	room, err := s.room(ctx)
	if err != nil {
		return Info{}, err
	}
	h := newHandle(s.conn.Agent())
	file, aead := h.file(), h.cipher()
	done, err := s.conn.Putting(file)
	if err != nil {
		return Info{}, err
	}
	defer done()
	// The empty head is how the pieces are found if this process dies.
	begun, err := s.conn.PutHead(ctx, file, Piece{})
	if err != nil {
		return Info{}, err
	}
	info, err := s.putPieces(ctx, file, aead, content, room)
	if info.Name = name; err == nil {
		manifest, _ := json.Marshal(info)
		h.check = checkOf(manifest)
		head := Piece{Data: aead.Seal(nil, nonce(headNumber), manifest, nil), Label: s.mask(file, h.secret[:]), Revision: begun}
		_, err = s.conn.PutHead(ctx, file, head)
	}
	if err != nil {
		if !errors.Is(err, message.Unreachable) {
			_ = s.conn.DropFile(context.WithoutCancel(ctx), file) // or else the next Tidy does
		}
		return Info{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	info.ID, s.used = h.String(), s.used+info.Size
	return info, nil
}

// room returns what is left of the quota, collecting first if that might be too little.
func (s *Store) room(ctx context.Context) (int64, error) {
	if err := s.Tidy(ctx); err != nil {
		return 0, err
	}
	s.mu.Lock()
	used, recent := s.used, time.Since(s.counted) < time.Second
	s.mu.Unlock()
	if recent && s.Quota-used >= message.MaxArtifact {
		return s.Quota - used, nil
	}
	used, err := s.conn.FilesUsed(ctx, true)
	if err == nil && s.Quota-used < message.MaxArtifact {
		if err = s.conn.CollectFiles(ctx); err == nil {
			used, err = s.conn.FilesUsed(ctx, true)
		}
	}
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.used, s.counted = used, time.Now()
	}
	return s.Quota - used, err
}

// ErrTooLarge is the refusal of content past the limit.
var ErrTooLarge = message.TooLarge.Errorf("an artifact is limited to %d MiB", message.MaxArtifact>>20)

var buffers = sync.Pool{New: func() any { return new([pieceSize + 16]byte) }}

func (s *Store) putPieces(ctx context.Context, file string, aead cipher.AEAD, content io.Reader, room int64) (info Info, err error) {
	sending, ctx := errgroup.WithContext(ctx)
	sending.SetLimit(window)
	digest, last := sha256.New(), byte('\n')
	for piece := 0; err == nil && ctx.Err() == nil; piece++ {
		buffer := buffers.Get().(*[pieceSize + 16]byte)
		var n int
		n, err = io.ReadFull(content, buffer[:pieceSize])
		switch info.Size += int64(n); {
		case info.Size > message.MaxArtifact:
			err = ErrTooLarge
		case info.Size > room:
			err = message.Full.Errorf("%s has used its quota of %d MiB for artifacts; room comes back as they expire, or with meshmail artifact remove", s.conn.Agent(), s.Quota>>20)
		case n > 0:
			data := buffer[:n]
			digest.Write(data)
			info.Lines, last = info.Lines+bytes.Count(data, []byte("\n")), data[n-1]
			sending.Go(func() error {
				defer buffers.Put(buffer)
				return s.conn.PutPiece(ctx, file, strconv.Itoa(piece), aead.Seal(data[:0], nonce(piece), data, nil))
			})
		}
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	} else {
		err = cmp.Or(err, ctx.Err())
	}
	if last != '\n' {
		info.Lines++
	}
	info.Digest = hex.EncodeToString(digest.Sum(nil))
	return info, cmp.Or(sending.Wait(), err)
}

// PutFile is Put for a file, which it refuses at once if it is too large.
func (s *Store) PutFile(ctx context.Context, name string, file *os.File) (Info, error) {
	if stat, err := file.Stat(); err == nil && stat.Size() > message.MaxArtifact {
		return Info{}, ErrTooLarge
	}
	base := strings.ToValidUTF8(filepath.Base(file.Name()), "?")
	return s.Put(ctx, cmp.Or(name, strings.ToValidUTF8(base[:min(len(base), message.MaxArtifactName)], "")), file)
}

// Attach checks that artifacts exist, and returns them as a draft's attachments.
func (s *Store) Attach(ctx context.Context, ids []string) ([]message.Attachment, error) {
	var attachments []message.Attachment
	for _, id := range ids {
		r, err := s.Open(ctx, id)
		if err != nil {
			return nil, err
		}
		attachments = append(attachments, message.Attachment{ID: r.ID, Name: r.Name, Size: r.Size, Hold: mail.HoldKey(r.owner, r.file)})
	}
	return attachments, nil
}

// Use records a use of one of the agent's own artifacts, and fails if it is gone.
// It seldom needs the broker.
func (s *Store) Use(ctx context.Context, id string) error {
	s.mu.Lock()
	fresh := time.Now().Before(s.fresh[id])
	s.mu.Unlock()
	if fresh {
		return nil
	}
	_, err := s.Open(ctx, id)
	return err
}

// touch rewrites a head that is getting old, which is how a use is recorded.
func (s *Store) touch(ctx context.Context, r *Reader, head Piece) error {
	keep, err := s.conn.Feeds.KeepTime(ctx)
	if err != nil {
		return err
	}
	left := keep/30 - s.conn.Now().Sub(head.Written)
	if left <= 0 {
		if _, err := s.conn.PutHead(ctx, r.file, head); err != nil {
			return err
		}
		left = keep / 30
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fresh[r.ID] = time.Now().Add(left)
	return nil
}
