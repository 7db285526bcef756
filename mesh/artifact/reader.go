package artifact

import (
	"context"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/meshmail/meshmail/mesh/message"
)

// Reader reads one artifact. Every piece is authenticated; WriteTo also checks
// the whole against its digest. It is not safe for concurrent use.
type Reader struct {
	Info
	ctx         context.Context
	conn        *client
	owner, file string
	aead        cipher.AEAD

	cached int
	cache  []byte
}

// Open returns a reader of the artifact with a handle, which lives as long as ctx.
func (s *Store) Open(ctx context.Context, id string) (*Reader, error) {
	h, err := parse(id)
	if err != nil {
		return nil, err
	}
	r := &Reader{ctx: ctx, conn: s.conn, owner: h.owner, file: h.file(), aead: h.cipher()}
	for {
		head, err := s.conn.GetPiece(ctx, r.owner, r.file, HeadPiece)
		if err != nil {
			return nil, err
		}
		manifest, err := r.aead.Open(nil, nonce(headNumber), head.Data, nil)
		if err != nil || checkOf(manifest) != h.check || json.Unmarshal(manifest, &r.Info) != nil || r.Size < 0 || r.Size > message.MaxArtifact {
			return nil, message.NotFound.Errorf("space %s has no artifact %s: the id is wrong, or it has expired", s.conn.Space(), h)
		}
		if r.ID = h.String(); r.owner != s.conn.Agent() {
			return r, nil
		}
		if err := s.touch(ctx, r, head); !errors.Is(err, message.Conflict) {
			return r, err
		}
	}
}

func (r *Reader) piece(n int) ([]byte, error) {
	piece, err := r.conn.GetPiece(r.ctx, r.owner, r.file, strconv.Itoa(n))
	if err != nil {
		return nil, err
	}
	data, err := r.aead.Open(piece.Data[:0], nonce(n), piece.Data, nil)
	if err != nil || int64(len(data)) != min(pieceSize, r.Size-int64(n)*pieceSize) {
		return nil, message.NotFound.Errorf("artifact %s has expired or is damaged", r.ID)
	}
	return data, nil
}

// ReadAt implements io.ReaderAt.
func (r *Reader) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		at := offset + int64(n)
		if at >= r.Size {
			return n, io.EOF
		}
		if want := int(at / pieceSize); r.cache == nil || r.cached != want {
			if r.cache, err = r.piece(want); err != nil {
				return n, err
			}
			r.cached = want
		}
		n += copy(p[n:], r.cache[at%pieceSize:])
	}
	return n, nil
}

// WriteTo streams the whole content. On an error, what was written is not to be trusted.
func (r *Reader) WriteTo(w io.Writer) (written int64, err error) {
	type fetched struct {
		data []byte
		err  error
	}
	var ahead []chan fetched
	digest := sha256.New()
	for next := 0; written < r.Size; ahead = ahead[1:] {
		for ; len(ahead) < window && int64(next)*pieceSize < r.Size; next++ {
			result := make(chan fetched, 1)
			ahead = append(ahead, result)
			go func(n int) {
				data, err := r.piece(n)
				result <- fetched{data, err}
			}(next)
		}
		piece := <-ahead[0]
		if piece.err != nil {
			return written, piece.err
		}
		n, err := io.MultiWriter(digest, w).Write(piece.data)
		if written += int64(n); err != nil {
			return written, err
		}
	}
	if hex.EncodeToString(digest.Sum(nil)) != r.Digest {
		return written, fmt.Errorf("artifact %s does not match its digest", r.ID)
	}
	return written, nil
}

// Text returns an artifact's content, which must be UTF-8 and at most limit bytes.
func (s *Store) Text(ctx context.Context, id string, limit int) (string, error) {
	r, err := s.Open(ctx, id)
	if err != nil {
		return "", err
	}
	if r.Size > int64(limit) {
		return "", message.TooLarge.Errorf("artifact %s has %d bytes, and the limit here is %d", message.Quote(r.Name), r.Size, limit)
	}
	var text strings.Builder
	text.Grow(int(r.Size))
	if _, err := r.WriteTo(&text); err != nil {
		return "", err
	}
	if !utf8.ValidString(text.String()) {
		return "", message.Invalid.Errorf("artifact %s is not UTF-8 text", message.Quote(r.Name))
	}
	return text.String(), nil
}
