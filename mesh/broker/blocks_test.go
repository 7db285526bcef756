package broker_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/message"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestACrowdedSpaceGetsSmallBlocksAndKeepsItsMail(t *testing.T) {
	m := mt.New(t)
	alice, op := m.Start("alice"), m.Operator()
	for i := range 50 {
		mt.Must(t, op.Provision(t.Context(), fmt.Sprint("a", i), nil, admin.Limits{}))
	}
	var sent []string
	mt.Eventually(t, "a block is closed at 256 KiB", func() bool {
		sent = append(sent, alice.DM("a0", strings.Repeat("x", 4000)))
		blocks, _ := filepath.Glob(filepath.Join(m.Broker().Dir, "jetstream/*/streams/MAIL_a0/msgs/*.blk"))
		if len(blocks) < 2 {
			return false
		}
		closed, err := os.Stat(filepath.Join(filepath.Dir(blocks[0]), fmt.Sprint(len(blocks)-1, ".blk")))
		mt.Must(t, err)
		return closed.Size() <= 256<<10
	})
	m.Run("down")
	mt.Equal(t, message.IDs(m.Start("a0").Drain()), sent)
}
