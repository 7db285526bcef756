// Package artifact stores immutable content on the mesh, in sealed pieces. The
// key is in the handle, so the handle is the right to read.
//
//	info, err := artifact.NewStore(conn).Put(ctx, "notes.md", content)
//	reader, err := artifact.NewStore(otherConn).Open(ctx, info.ID)
package artifact

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/meshmail/meshmail/mesh/message"
)

const (
	prefix = "art_"
	// pieceSize fits a stream's largest message with its seal.
	pieceSize = 256 << 10
	fileBytes = 12
)

var encoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

// handle is an artifact's id, taken apart.
type handle struct {
	owner  string
	secret [16]byte
	// check is part of the digest of the manifest, so that not even the owner can change the content.
	check [9]byte
}

func newHandle(owner string) handle {
	h := handle{owner: owner}
	_, _ = rand.Read(h.secret[:])
	return h
}

func (h handle) String() string {
	return prefix + h.owner + "_" + encoding.EncodeToString(slices.Concat(h.secret[:], h.check[:]))
}

func parse(id string) (h handle, err error) {
	rest, ok := strings.CutPrefix(strings.ToLower(strings.TrimSpace(id)), prefix)
	cut := strings.LastIndexByte(rest, '_')
	raw, err := encoding.DecodeString(rest[cut+1:])
	if h.owner = rest[:max(cut, 0)]; !ok || err != nil || len(raw) != len(h.secret)+len(h.check) || !message.ValidName(h.owner) {
		return h, message.NotFound.Errorf("%s is not a whole artifact id: one has %s, its owner's name, _ and 40 characters", message.Quote(id), prefix)
	}
	copy(h.check[:], raw[copy(h.secret[:], raw):])
	return h, nil
}

// IsID reports whether text has the form of an artifact's id.
func IsID(text string) bool {
	_, err := parse(text)
	return err == nil
}

func (h handle) derive(purpose string, n int) []byte {
	key, _ := hkdf.Key(sha256.New, h.secret[:], nil, purpose, n) // fails only for a huge n
	return key
}

// file is the artifact's name on the broker, which tells nothing of the key.
func (h handle) file() string { return hex.EncodeToString(h.derive("file", fileBytes)) }

func (h handle) cipher() cipher.AEAD {
	// Neither fails on a key of this size.
	block, _ := aes.NewCipher(h.derive("key", 32))
	aead, _ := cipher.NewGCM(block)
	return aead
}

// headNumber is the nonce of the manifest; a piece's is its own number.
const headNumber = -1

func nonce(piece int) []byte {
	return binary.BigEndian.AppendUint64(make([]byte, 4, 12), uint64(piece))
}

// Info describes an artifact.
type Info struct {
	ID   string `json:"id,omitempty"`
	Name string `json:"name"`
	Size int64  `json:"size"`
	// Digest is the content's SHA-256, in hex.
	Digest string `json:"sha256"`
	Lines  int    `json:"lines"`
}

func checkOf(manifest []byte) [9]byte {
	digest := sha256.Sum256(manifest)
	return [9]byte(digest[:])
}
