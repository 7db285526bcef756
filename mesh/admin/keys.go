// Package admin does what no agent's credential allows: it issues credentials
// and creates streams. Start at [OpenKeys], then [Keys.Connect].
package admin

import (
	"bytes"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/internal/wire"
)

// Keys is the authority over a mesh. Every key is derived from one secret, so
// there is one file to guard and to back up.
type Keys struct {
	dir  string
	root []byte
}

// OpenKeys reads the secret in dir, making it on first use.
func OpenKeys(dir string) (*Keys, error) {
	k := &Keys{dir: dir}
	path := filepath.Join(dir, "root.key")
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		text, err = k.create(path)
	}
	if k.root = bytes.TrimSpace(text); err == nil && len(k.root) != 52 {
		err = fmt.Errorf("%s is damaged: restore it from a backup", path)
	}
	return k, err
}

func (k *Keys) create(path string) ([]byte, error) {
	if err := os.MkdirAll(k.dir, 0o700); err != nil {
		return nil, err
	}
	unlock, err := k.lock()
	if err != nil {
		return nil, err
	}
	defer unlock()
	if text, err := os.ReadFile(path); err == nil {
		return text, nil // another process came first
	}
	text := []byte(rand.Text() + rand.Text())
	return text, renameio.WriteFile(path, text, 0o600)
}

func (k *Keys) lock() (unlock func(), err error) {
	lock := flock.New(filepath.Join(k.dir, "lock"))
	return func() { _ = lock.Close() }, lock.Lock()
}

// key is an nkeys pair whose public half is at hand.
type key struct {
	nkeys.KeyPair
	public string
}

func (k *Keys) derive(kind nkeys.PrefixByte, purpose string) key {
	// None of these can fail on a 32-byte seed.
	seed, _ := hkdf.Key(sha256.New, k.root, nil, purpose, 32)
	pair, _ := nkeys.FromRawSeed(kind, seed)
	public, _ := pair.PublicKey()
	return key{pair, public}
}

// Names in capitals cannot be a space's or an agent's.
const (
	systemSpace   = "SYSTEM"
	operatorAgent = "OPERATOR"
)

func (k *Keys) operator() key { return k.derive(nkeys.PrefixByteOperator, "operator") }

func (k *Keys) account(space string) key { return k.derive(nkeys.PrefixByteAccount, "space "+space) }

func (k *Keys) user(space, agent string) key {
	return k.derive(nkeys.PrefixByteUser, "agent "+space+" "+agent)
}

// Issue returns a credential that lets an agent act as itself and hold its roles.
func (k *Keys) Issue(space, agent string, roles []string) (mesh.Credential, error) {
	user := k.user(space, agent)
	claims := jwt.NewUserClaims(user.public)
	claims.Name = agent
	if agent != operatorAgent {
		claims.Pub.Allow, claims.Sub.Allow = wire.Permissions(agent, roles)
	}
	token, err := claims.Encode(k.account(space))
	seed, _ := user.Seed()
	return mesh.Credential{JWT: token, Seed: string(seed), Agent: agent, Space: space, Roles: roles}, err
}
