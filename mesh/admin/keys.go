// Package admin does what no agent's credential allows: it issues credentials, sets streams up, backs a space up and forgets agents.
//
//	keys, err := admin.ReadKeys(dir)
//	op, err := keys.Connect(ctx, "shop", keys.Route(dial))
//	err = op.Provision(ctx, "bob", []string{"reviewer"}, admin.Limits{})
package admin

import (
	"bytes"
	"cmp"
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
	"github.com/meshmail/meshmail/mesh/message"
)

// Keys is the authority over a mesh. Every key is derived from one secret, so
// there is one file to guard and to back up.
type Keys struct {
	dir  string
	root []byte
	// Network is where the mesh is, unless it is on this machine alone.
	Network Network
}

const rootFile = "root.key"

// ReadKeys reads the secret in dir.
func ReadKeys(dir string) (*Keys, error) {
	k, path := &Keys{dir: dir}, filepath.Join(dir, rootFile)
	text, err := ReadSmallFile(path, MaxSmallFile)
	if k.root = bytes.TrimSpace(text); err == nil && len(k.root) != 52 {
		err = fmt.Errorf("%s is damaged: restore it from a backup", path)
	}
	return k, cmp.Or(err, k.loadNetwork())
}

// MakeKeys makes the secret in dir, unless another process comes first.
func MakeKeys(dir string) (*Keys, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	unlock, err := (&Keys{dir: dir}).lock()
	if err != nil {
		return nil, err
	}
	defer unlock()
	if k, err := ReadKeys(dir); !errors.Is(err, fs.ErrNotExist) {
		return k, err
	}
	if err := renameio.WriteFile(filepath.Join(dir, rootFile), []byte(rand.Text()+rand.Text()), 0o600); err != nil {
		return nil, err
	}
	return ReadKeys(dir)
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
	systemSpace = "SYSTEM"
	// OperatorName is the name that an Operator acts under.
	OperatorName = "OPERATOR"
)

func (k *Keys) operator() key { return k.derive(nkeys.PrefixByteOperator, "operator") }

func (k *Keys) account(space string) key { return k.derive(nkeys.PrefixByteAccount, "space "+space) }

func (k *Keys) user(space, agent string) key {
	return k.derive(nkeys.PrefixByteUser, "agent "+space+" "+agent)
}

// Issue returns a credential that lets an agent of this machine act as itself and hold its roles.
func (k *Keys) Issue(space, agent string, roles []string) (mesh.Credential, error) {
	channelKey := func(channel string) []byte { return k.channelKey(space, channel) }
	return k.sign(k.user(space, agent), mesh.Credential{Agent: agent, Space: space, Roles: roles, ChannelKey: channelKey})
}

func (k *Keys) channelKey(space, channel string) []byte {
	key, _ := hkdf.Key(sha256.New, k.root, nil, "channel "+space+" "+channel, 32)
	return key
}

// sign completes a credential for a user's key.
func (k *Keys) sign(user key, cred mesh.Credential) (mesh.Credential, error) {
	claims := jwt.NewUserClaims(user.public)
	// The broker refuses forged reply subjects only from clients: see wire.Prefix.
	// As a leaf node, the same credential could have it publish under another's name.
	claims.AllowedConnectionTypes.Add(jwt.ConnectionTypeStandard)
	if claims.Name = cred.Agent; cred.Agent != OperatorName {
		claims.Pub.Allow, claims.Sub.Allow = wire.Permissions(cred.Agent, cred.Roles, cred.Posts)
	}
	return k.signClaims(user, claims, cred)
}

func (k *Keys) signClaims(user key, claims *jwt.UserClaims, cred mesh.Credential) (_ mesh.Credential, err error) {
	var signer nkeys.KeyPair = k.account(cred.Space)
	if given := k.Network.Account; given != nil {
		if cred.Space != given.Space {
			return cred, message.Invalid.Errorf("this home's NATS account holds one space: give --space %s", given.Space)
		}
		if signer, err = nkeys.FromSeed([]byte(given.Seed)); err != nil {
			return cred, err
		}
		claims.IssuerAccount = given.ID
	}
	seed, _ := user.Seed()
	cred.Seed = string(seed)
	cred.JWT, err = claims.Encode(signer)
	return cred, err
}
