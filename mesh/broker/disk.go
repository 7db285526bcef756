package broker

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	mathrand "math/rand/v2"
	"os"
	"strings"
	"syscall"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// The broker keeps a file on its disk only to reserve room. When the disk is full it refuses sends, and gives up the
// reserve, a step at a time, for the small writes that starting, reading and confirming need.
const (
	reserveFile = "reserve"
	reserveSize = 4 << 20
	reserveStep = 512 << 10
	// minFree is the room, beside the reserve, below which a disk is full.
	minFree = 1 << 20
)

// FreeBytes returns the room on the disk that holds dir.
func FreeBytes(dir string) (uint64, error) {
	var disk syscall.Statfs_t
	err := syscall.Statfs(dir, &disk)
	return disk.Bavail * uint64(disk.Bsize), err
}

func (l Local) hasFree(bytes int64) bool {
	free, err := FreeBytes(l.Dir)
	return err != nil || free >= uint64(bytes)
}

// Full reports whether the broker's disk has too little room for sends.
func (l Local) Full() bool {
	return !l.hasFree(minFree + reserveSize - min(reserveSize, stampOf(l.path(reserveFile)).Size))
}

func (l Local) fullError() error {
	return message.Full.Errorf("the disk that holds %s is full; sends work again once it has room", l.Dir)
}

// UseReserve frees part of the reserve if the disk has no room left, and reports whether it has some now.
func (l Local) UseReserve() bool {
	if path := l.path(reserveFile); !l.hasFree(reserveStep / 2) {
		_ = os.Truncate(path, max(0, stampOf(path).Size-reserveStep)) // there may be none
		return l.hasFree(reserveStep / 8)
	}
	return true
}

// fillReserve writes random bytes, since a disk that compresses would set no room aside for zeros.
func (l Local) fillReserve() error {
	lacking := reserveSize - stampOf(l.path(reserveFile)).Size
	if lacking <= 0 {
		return nil
	}
	file, err := os.OpenFile(l.path(reserveFile), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	var seed [32]byte
	_, _ = rand.Read(seed[:])
	_, err = io.CopyN(file, mathrand.NewChaCha8(seed), lacking)
	return errors.Join(err, file.Close())
}

func outOfSpace(text string) bool {
	return strings.Contains(text, syscall.ENOSPC.Error()) || strings.Contains(text, syscall.EDQUOT.Error())
}

// sends are the subjects that store new messages and artifacts.
var sends = []string{wire.Mail("*", "*"), wire.Answer("*", "*", "*", "*"), wire.Post("*", "*"), wire.Ask("*", "*"), wire.Piece("*", "*", "*")}

// refusal turns sends away while the disk is full. nats-server would not answer one that it fails to write, and
// its own limit on storage would refuse confirmations too. So their subjects are mapped to one that is answered here.
type refusal struct {
	accounts []*server.Account
	conns    []*mesh.Conn
}

func (r *refusal) begin(srv *server.Server, operate Operate, why error) error {
	return eachSpace(srv, operate, func(name string, conn *mesh.Conn) error {
		r.conns = append(r.conns, conn)
		account, err := srv.LookupAccount(name)
		if err = cmp.Or(err, conn.Store.RefuseSends(why)); err != nil {
			return err
		}
		r.accounts = append(r.accounts, account)
		for _, subject := range sends {
			err = cmp.Or(err, account.AddMapping(subject, wire.RefusedSends))
		}
		return err
	})
}

func (r *refusal) end() {
	for _, account := range r.accounts {
		for _, subject := range sends {
			account.RemoveMapping(subject)
		}
	}
	for _, conn := range r.conns {
		conn.Close()
	}
	*r = refusal{}
}
