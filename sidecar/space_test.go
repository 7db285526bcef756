package sidecar_test

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// repositories is a home whose commands take their space from their folder.
type repositories struct {
	*mt.Mesh
	top string
}

func newRepositories(t *testing.T) repositories {
	t.Parallel()
	r := repositories{mt.New(t), t.TempDir()}
	r.More = []string{"MESHMAIL_SPACE="}
	return r
}

// gitFolder makes what git would, and returns its path.
func (r repositories) gitFolder(name string) string {
	dir := filepath.Join(r.top, name)
	for _, sub := range []string{"objects", "refs"} {
		mt.Must(r.T, os.MkdirAll(filepath.Join(dir, sub), 0o700))
	}
	r.write(name+"/HEAD", "ref: refs/heads/main\n")
	return dir
}

func (r repositories) write(name, text string) {
	path := filepath.Join(r.top, name)
	mt.Must(r.T, os.MkdirAll(filepath.Dir(path), 0o700))
	mt.Must(r.T, os.WriteFile(path, []byte(text), 0o600))
}

func (r repositories) in(folder string, args ...string) string {
	r.Dir = filepath.Join(r.top, folder)
	return r.Run(args...)
}

func (r repositories) spaceOf(folder string) string {
	var status struct{ Space string }
	mt.Must(r.T, json.Unmarshal([]byte(r.in(folder, "status", "--as", "bob", "--json")), &status))
	return status.Space
}

func TestMovedRepositoryKeepsItsSpace(t *testing.T) {
	r := newRepositories(t)
	r.gitFolder("shop/.git")
	first := r.spaceOf("shop")
	r.in("shop", "dm", "bob", "before the move")
	mt.Must(t, os.Rename(filepath.Join(r.top, "shop"), filepath.Join(r.top, "store")))
	mt.Contains(t, r.in("store", "inbox", "--as", "bob"), "before the move")

	r.gitFolder("shop/.git")
	if r.spaceOf("shop") == first || r.spaceOf("store") != first {
		t.Fatal("a new repository at the old path shares the moved one's space")
	}
}

func TestBareRepositorySharesItsWorktreesSpace(t *testing.T) {
	r := newRepositories(t)
	bare := r.gitFolder("blog.git")
	r.write("blog.git/worktrees/main/HEAD", "ref: refs/heads/main\n")
	r.write("blog.git/worktrees/main/commondir", "../..\n")
	r.write("main/.git", "gitdir: "+bare+"/worktrees/main\n")
	if space := r.spaceOf("blog.git/refs"); space != r.spaceOf("main") || space == r.spaceOf(".") {
		t.Fatalf("the bare repository has space %s", space)
	}
}

func TestSpacesAreSharedListedAndRemoved(t *testing.T) {
	r := newRepositories(t)
	r.gitFolder("shop/.git")
	r.gitFolder("blog/.git")
	space := r.spaceOf("shop")
	r.in("blog", "spaces", "use", space)
	send := func() (ids []string) {
		r.in("shop", "join", "news", "--as", "bob", "--role", "dev")
		for _, args := range [][]string{{"dm", "bob"}, {"anycast", "dev"}, {"send", "news"}} {
			var sent struct{ ID string }
			mt.Must(t, json.Unmarshal([]byte(r.in("blog", append(args, "hello", "--as", "ann", "--json")...)), &sent))
			ids = append(ids, sent.ID)
		}
		return ids
	}
	old := send()
	mt.Contains(t, r.in("shop", "spaces"), space+" (here): 2 agents, 2 unread", "/shop", "/blog")

	refusal, _ := r.Command("spaces", "remove", space).CombinedOutput()
	mt.Contains(t, string(refusal), "2 unread messages", "--yes")
	r.in("shop", "spaces", "remove", space, "--yes")
	mt.Contains(t, r.in("shop", "spaces"), "No space")
	r.Run("down")
	mt.Contains(t, r.in("shop", "channels", "--as", "bob"), "0 channels")
	for i, id := range send() {
		if id == old[i] {
			t.Errorf("the id %s was given twice", id)
		}
	}
	var answer struct {
		Shown []struct{ ID string }
		Notes []string
	}
	mt.Must(t, json.Unmarshal([]byte(r.in("shop", "inbox", "--as", "bob", "--role", "dev", "--json")), &answer))
	if len(answer.Shown) != 3 || answer.Notes != nil {
		t.Fatalf("in the space made anew, bob read %+v", answer)
	}
}

func TestDownSignalsNoStranger(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	m.Run("up")
	stranger := exec.CommandContext(t.Context(), "/bin/sleep", "60")
	mt.Must(t, stranger.Start())
	// As if the broker had that number in a container.
	address, _ := m.Broker().Running()
	address.PID, address.System = stranger.Process.Pid, "another"
	data, _ := json.Marshal(address)
	mt.Must(t, os.WriteFile(filepath.Join(m.Broker().Dir, "address.json"), data, 0o600))
	mt.Contains(t, m.Run("down"), "The broker is stopped.")
	mt.Must(t, stranger.Process.Signal(syscall.SIGUSR1))
	if _ = stranger.Wait(); stranger.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGUSR1 {
		t.Fatalf("the stranger ended by %v", stranger.ProcessState)
	}
}

func TestSidecarRestartsTheBrokerAfterItsOwnVersionIsRemoved(t *testing.T) {
	t.Parallel()
	m, dir := mt.New(t), t.TempDir()
	link, old := filepath.Join(dir, "link"), filepath.Join(dir, "old")
	mt.Must(t, exec.CommandContext(t.Context(), "/bin/cp", mt.Binary(t), old).Run())
	mt.Must(t, os.Symlink(old, link))
	cmd := m.Command("sidecar", "--as", "ann")
	cmd.Path, cmd.Args[0] = link, link
	ann, err := client.Start(t.Context(), cmd)
	mt.Must(t, err)
	t.Cleanup(ann.Stop)

	mt.Must(t, errors.Join(os.Remove(link), os.Symlink(mt.Binary(t), link), os.Remove(old)))
	address, _ := m.Broker().Running()
	mt.Must(t, syscall.Kill(address.PID, syscall.SIGKILL))
	mt.Eventually(t, "a send works again", func() bool {
		_, err := ann.DM(t.Context(), "ann", "hello")
		return err == nil
	})
}

func TestRosterGivesFolderAndBranch(t *testing.T) {
	r := newRepositories(t)
	r.gitFolder("shop/.git")
	r.write("shop/src/file", "")
	r.Dir = filepath.Join(r.top, "shop", "src")
	ann := r.Start("ann")
	mt.Contains(t, r.in("shop", "roster"), `shop/src" on "main"`)
	r.write("shop/.git/HEAD", "ref: refs/heads/fix/login\n")
	mt.Contains(t, r.in("shop", "roster", "--json"), `"branch":"fix/login"`)
	ann.Process.Stop()
	r.in("shop", "status", "--as", "ann")
	mt.Contains(t, r.in("shop", "roster"), "ann: offline", `shop/src" on "fix/login"`)
}

func TestWorktreeOfAMovedRepositoryGetsNoOtherSpace(t *testing.T) {
	r := newRepositories(t)
	r.write("fix/.git", "gitdir: "+r.top+"/gone/.git/worktrees/fix\n")
	r.write("fix/src/file", "")
	r.in("fix/src", "status", "--space", "given")
	refusal, _ := r.Command("status").CombinedOutput()
	mt.Contains(t, string(refusal), "git worktree repair")
}
