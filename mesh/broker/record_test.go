package broker

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// storedByServer returns a stream's folder in which nats-server has stored bodies, each with a header.
func storedByServer(t *testing.T, bodies ...[]byte) (dir streamDir, block []byte) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	root := t.TempDir()
	srv, err := server.NewServer(&server.Options{JetStream: true, StoreDir: root, DontListen: true, NoSigs: true})
	must(err)
	srv.Start()
	nc, err := nats.Connect("", nats.InProcessServer(srv))
	must(err)
	js, err := nc.JetStream()
	must(err)
	_, err = js.AddStream(&nats.StreamConfig{Name: "S"})
	must(err)
	for _, body := range bodies {
		_, err = js.PublishMsg(&nats.Msg{Subject: "S", Header: nats.Header{"K": {"v"}}, Data: body})
		must(err)
	}
	nc.Close()
	srv.Shutdown()
	srv.WaitForShutdown()
	dir = streamDir(filepath.Join(root, "jetstream", streamKey("$G", "S")))
	block, err = os.ReadFile(dir.block(1))
	must(err)
	return dir, block
}

func TestBlockFormatMatchesNATSServer(t *testing.T) {
	dir, _ := storedByServer(t, []byte("one"), []byte("two"))
	in, err := dir.inspect(streamFiles{}, nil)
	if err != nil || in.badMeta || in.badBlocks != nil || in.first() != 1 || in.last() != 2 || dir.indexedLast() != 2 || in.config().Name != "S" {
		t.Errorf("read %+v, %v, and %d from the index", in, err, dir.indexedLast())
	}
}

func TestEveryFlippedBitIsFoundAndMended(t *testing.T) {
	dir, block := storedByServer(t, []byte("one"), []byte("two"), []byte("three"))
	sums := dir.blockSums(1)
	for bit := range 8 * len(block) {
		damaged := slices.Clone(block)
		damaged[bit/8] ^= 1 << (bit % 8)
		if sound, _ := sums.scan(bytes.NewReader(damaged), func(record) {}); sound {
			t.Errorf("bit %d was not found", bit)
		}
		if saved := sums.salvage(damaged); !bytes.Equal(saved.data, block) || saved.dropped {
			t.Errorf("bit %d was not mended", bit)
		}
	}
}

func TestRecordInsideABodyIsNotSalvaged(t *testing.T) {
	_, forged := storedByServer(t, []byte("forged"))
	dir, block := storedByServer(t, forged, []byte("honest"))
	honest := slices.Clone(block[statedLength(block):])
	clear(block[:recordHead])
	if saved := dir.blockSums(1).salvage(block); !bytes.Equal(saved.data, honest) {
		t.Errorf("salvaged %q", saved.data)
	}
}
