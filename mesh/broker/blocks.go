package broker

import (
	"reflect"
	"strings"
	"sync"
	"unsafe"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/meshmail/meshmail/mesh/internal/wire"
)

const (
	// crowd is how many streams, two to an agent, make a space's blocks worth shrinking.
	crowd = 100
	// smallBlock is the least memory that nats-server gives a block.
	smallBlock = 256 << 10
)

//go:linkname streamsOf github.com/nats-io/nats-server/v2/server.(*Account).streams
func streamsOf(*server.Account) []unsafe.Pointer

//go:linkname storeOf github.com/nats-io/nats-server/v2/server.(*stream).Store
func storeOf(stream unsafe.Pointer) server.StreamStore

// shrinkBlocks bounds a crowded broker's largest cost. nats-server holds the last
// block of every busy stream in memory, lets it grow to 8 MiB, and has no setting
// for that. The size only says when to start the next file. A test pins the names.
func shrinkBlocks(srv *server.Server) {
	accounts, err := srv.Accountz(&server.AccountzOptions{})
	if err != nil {
		return
	}
	for _, name := range accounts.Accounts {
		account, err := srv.LookupAccount(name)
		if err != nil {
			continue
		}
		if streams := streamsOf(account); len(streams) >= crowd {
			for _, stream := range streams {
				shrink(storeOf(stream))
			}
		}
	}
}

func shrink(store server.StreamStore) {
	if store == nil || store.Type() != server.FileStorage {
		return
	}
	mu := field[sync.RWMutex](store, "mu")
	mu.Lock()
	defer mu.Unlock()
	name := field[server.FileStreamInfo](store, "cfg").Name
	if strings.HasPrefix(name, wire.MailStream("")) || strings.HasPrefix(name, wire.LogStream("")) {
		field[server.FileStoreConfig](store, "fcfg").BlockSize = smallBlock
	}
}

// field panics unless the struct has such a field of that type.
func field[T any](pointer any, name string) *T {
	f := reflect.ValueOf(pointer).Elem().FieldByName(name)
	return reflect.NewAt(f.Type(), f.Addr().UnsafePointer()).Interface().(*T)
}
