//go:build upgrade

package upgradetest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// eachRelease runs test in an empty home, on a machine where a release is installed.
func eachRelease(t *testing.T, test func(t *testing.T, m *mt.Mesh)) {
	t.Parallel()
	releases := strings.Fields(os.Getenv("RELEASES"))
	if len(releases) == 0 {
		t.Fatal("RELEASES is not set: run `make test-upgrade`")
	}
	for _, release := range releases {
		t.Run(release, func(t *testing.T) {
			bin, user := t.TempDir(), t.TempDir()
			m := mt.New(t)
			m.Program, m.Dir = filepath.Join(bin, "meshmail"), t.TempDir()
			m.More = []string{"HOME=" + user, "PATH=" + bin}
			install(t, filepath.Join(mt.Root(), ".cache", "releases", release, "meshmail"), m.Program)
			install(t, filepath.Join("testdata", "claude"), filepath.Join(bin, "claude"))
			test(t, m)
		})
	}
}

// install replaces a program as a package manager does, so that processes of the old one go on.
// A child writes it: a fork elsewhere in this process could hold it open, and it would not run.
func install(t testing.TB, from, to string) {
	if out, err := exec.CommandContext(t.Context(), "install", from, to+".new").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	mt.Must(t, os.Rename(to+".new", to))
}

func upgrade(m *mt.Mesh) { install(m.T, mt.Binary(m.T), m.Program) }

// elsewhere returns another home with the same programs.
func elsewhere(m *mt.Mesh) *mt.Mesh {
	other := mt.New(m.T)
	other.Program, other.Dir, other.More = m.Program, m.Dir, m.More
	return other
}

func share(m *mt.Mesh) { m.Run("up", "--listen", fmt.Sprint("127.0.0.1:", mt.FreePort(m.T))) }

func TestHomeThatWasStopped(t *testing.T) {
	eachRelease(t, func(_ *testing.T, m *mt.Mesh) {
		share(m)
		check := store(m, inSpace, inHome)
		m.Run("down")
		upgrade(m)
		check(m)
	})
}

func TestHomeWhoseBrokerAndSidecarStillRun(t *testing.T) {
	eachRelease(t, func(t *testing.T, m *mt.Mesh) {
		share(m)
		check := store(m, inSpace, inHome)
		old := startPeer(m, "old")
		finish := holdRequest(m, old)
		before, _ := m.Broker().Running()

		upgrade(m)
		today := startPeer(m, "today")
		finish()
		exchange(old, today)
		check(m)
		mt.Contains(t, m.Run("status", "--as", "old"), "You are old") // today's command, through the old sidecar
		if after, _ := m.Broker().Running(); after.PID != before.PID {
			t.Fatal("the old broker was replaced, so nothing was checked against it")
		}

		m.Run("down")
		m.Run("up")
		exchange(old, today)
	})
}

func TestClusterUpgradedNodeByNode(t *testing.T) {
	eachRelease(t, func(_ *testing.T, m *mt.Mesh) {
		c := m.StartCluster()
		check := store(m, inSpace, inHome)
		old := startPeer(m, "old")
		upgrade(m)
		today := startPeer(m, "today")
		exchange(old, today)
		for node := range c.Nodes {
			c.Restart(node)
			c.AwaitReplicas()
			exchange(old, today)
		}
		check(m)
	})
}

func TestBackupRestoredInAnotherHome(t *testing.T) {
	eachRelease(t, func(t *testing.T, m *mt.Mesh) {
		check := store(m, inSpace)
		m.Run("backup", "space.zip")
		m.Run("down")
		upgrade(m)
		other := elsewhere(m)
		mt.Must(t, os.CopyFS(other.Home.Path("keys"), os.DirFS(m.Home.Path("keys"))))
		other.Run("restore", "space.zip")
		check(other)
	})
}
