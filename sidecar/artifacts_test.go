package sidecar_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/framing/stub"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

func putText(a *mt.Agent, text string) string {
	a.T.Helper()
	return a.Send("artifact_put", client.Args{"text": text})
}

type excerpt struct {
	Text       string
	Start, End int
	Next       *int
	Matches    []struct{ Line, Offset int }
}

// peakMiB returns the most memory that a running process has had, where the system tells.
func peakMiB(a *mt.Agent) (mib int) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", a.Process.Cmd.Process.Pid))
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(peak, &mib)
	return mib >> 10
}

func TestLargeLogIsPassedByReference(t *testing.T) {
	t.Parallel()
	m, dir := mt.New(t), t.TempDir()
	m.Dir = dir
	alice, bob, carol := m.Start("alice"), m.Start("bob"), m.Start("carol")
	half := bytes.Repeat([]byte("2027-01-02 INFO a request was served without incident\n"), 30<<20/54)
	log := slices.Concat(half, []byte("FATAL the needle\nits cause\n"), half)
	mt.Must(t, os.WriteFile(filepath.Join(dir, "build.log"), log, 0o600))
	id := alice.Send("artifact_put", client.Args{"file": "build.log"})
	alice.Send("mesh_dm", client.Args{"to": "bob", "text": "see", "attachments": []string{id}})

	mt.Contains(t, bob.Read(protocol.Read{}).Text, fmt.Sprintf("Attached: %s, %d bytes, named \"build.log\"", id, len(log)))
	var found excerpt
	bob.Call("artifact_retrieve", client.Args{"id": id, "query": "fatal"}, &found)
	mt.Equal(t, found.Matches, []struct{ Line, Offset int }{{len(half)/54 + 1, len(half)}})
	mt.Contains(t, bob.Call("artifact_retrieve", client.Args{"id": id, "offset": len(half), "maxLines": 2}, nil), "\n  FATAL the needle\n  its cause\nFor more")
	m.Run("artifact", "get", id, "--as", "bob", "-o", "copy.log")
	if saved, _ := os.ReadFile(filepath.Join(dir, "copy.log")); !bytes.Equal(saved, log) {
		t.Fatal("the copy differs")
	}
	for _, a := range []*mt.Agent{alice, bob} {
		if peak := peakMiB(a); peak > 60 && !mt.Race() {
			t.Errorf("a sidecar reached %d MiB", peak)
		}
	}

	carol.Refused("artifact_retrieve", client.Args{"id": "art_alice_" + strings.Repeat("a", 40)}, message.NotFound)
	stream, err := m.Operator().Store.JetStream().Stream(t.Context(), "FILES_alice")
	mt.Must(t, err)
	piece, err := stream.GetMsg(t.Context(), 5)
	if mt.Must(t, err); len(piece.Data) < 1000 || bytes.Contains(piece.Data, []byte("incident")) || strings.Contains(piece.Subject, id[10:20]) {
		t.Fatal("the broker's copy can be read without the handle")
	}
}

func TestKilledPutIsCollected(t *testing.T) {
	m, alice, _ := pair(t)
	kept := putText(alice, "kept")
	stream, err := m.Operator().Store.JetStream().Stream(t.Context(), "FILES_alice")
	mt.Must(t, err)
	pieces := func(n uint64) func() bool {
		return func() bool { info, err := stream.Info(t.Context()); return err == nil && info.State.Msgs == n }
	}
	put := m.Command("artifact", "put", "-", "--as", "alice")
	input, err := put.StdinPipe()
	mt.Must(t, errors.Join(err, put.Start()))
	_, err = input.Write(make([]byte, 1<<20))
	mt.Must(t, err)
	mt.Eventually(t, "half is stored", pieces(7))
	m.Run("artifact", "put", os.DevNull, "--as", "alice") // which collects, but not a put that lives
	mt.Eventually(t, "the live put is left alone", pieces(8))
	mt.Must(t, put.Process.Kill())
	_ = put.Wait()
	mt.Eventually(t, "a start collects the pieces", func() bool {
		alice.Process.Stop()
		alice = m.Start("alice")
		time.Sleep(50 * time.Millisecond)
		return pieces(3)()
	})
	mt.Contains(t, alice.Call("artifact_retrieve", client.Args{"id": kept}, nil), "kept")
}

func TestArtifactLastsWhileItsMailIsUnread(t *testing.T) {
	m, alice, bob := pair(t, "--keep", "1s")
	carol := m.Start("carol")
	loose, carried := putText(alice, "loose"), putText(alice, "carried")
	bob.Send("mesh_dm", client.Args{"to": "carol", "text": "forwarded", "attachments": []string{carried}})
	gone := func(id string) func() bool {
		return func() bool {
			m.Run("artifact", "put", os.DevNull, "--as", "alice")
			_, err := carol.C.Call(t.Context(), "artifact_retrieve", client.Args{"id": id})
			return errors.Is(err, message.NotFound)
		}
	}
	later := putText(alice, "later")
	mt.Eventually(t, "unused artifacts expire", func() bool { return gone(loose)() && gone(later)() })
	if gone(carried)() {
		t.Fatal("it expired while its mail was unread")
	}
	mt.Equal(t, []string{carol.Drain()[0].Attachments[0].ID}, []string{carried})
	mt.Eventually(t, "it expires once read", gone(carried))
}

func TestEveryByteIsReachableWithinTheBudget(t *testing.T) {
	_, alice, _ := pair(t, "--budget", "2000")
	random, text := rand.New(rand.NewPCG(1, 1)), strings.Repeat("世", 3000)
	for range 3000 {
		text += []string{"\n", "\r\n", "word ", "é", `"`, "\x1b", "NEEDLE\n"}[random.IntN(7)]
	}
	id := putText(alice, text)
	for _, mode := range []string{"head", "tail", "search"} {
		got, matches := "", 0
		for args := (client.Args{"id": id, "mode": mode}); ; {
			if mode == "search" {
				args["query"] = "needle"
			}
			var e excerpt
			if answer := alice.Call("artifact_retrieve", args, &e); strings.Contains(answer, "cut to fit") || !framing.Fits(answer, 2000) {
				t.Fatalf("%s overflows:\n%s", mode, answer)
			}
			for _, m := range e.Matches {
				mt.Equal(t, []int{m.Line}, []int{1 + strings.Count(text[:m.Offset], "\n")})
			}
			got, matches = map[bool]string{true: e.Text + got, false: got + e.Text}[mode == "tail"], matches+len(e.Matches)
			if args["offset"] = e.Next; e.Next == nil {
				break
			}
		}
		if mode == "search" && matches != strings.Count(text, "NEEDLE") || mode != "search" && got != text {
			t.Errorf("%s gave %d of %d bytes, and %d matches", mode, len(got), len(text), matches)
		}
	}
}

func TestPutStaysInsideTheWorkingFolder(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	m := mt.At(t, filepath.Join(dir, "state"))
	m.Dir = dir
	alice := m.Start("alice")
	huge, err := os.Create(filepath.Join(dir, "huge"))
	mt.Must(t, errors.Join(err, huge.Truncate(message.MaxArtifact+1), huge.Close(),
		os.Symlink("/etc/passwd", filepath.Join(dir, "out")), os.Symlink("state/keys", filepath.Join(dir, "keys")), syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600)))
	for _, file := range []string{"/etc/passwd", "../x", "out", "pipe", ".", "missing", "state/keys/root.key", "keys/root.key"} {
		alice.Refused("artifact_put", client.Args{"file": file}, message.Invalid, "cannot be stored")
	}
	alice.Refused("artifact_put", client.Args{"file": "huge"}, message.TooLarge, "64 MiB")
}

func TestReferenceStandsForAMessagesText(t *testing.T) {
	m, alice, bob := pair(t)
	reference := func(text string) client.Args { return client.Args{"$artifact": putText(alice, text)} }
	alice.Send("mesh_dm", client.Args{"to": "bob", "text": reference("by reference")})
	alice.Refused("mesh_dm", client.Args{"to": reference("bob"), "text": "x"}, message.Invalid, `"to"`)
	alice.Refused("mesh_dm", client.Args{"to": "bob", "text": reference(strings.Repeat("x", message.MaxText+1))}, message.TooLarge, "attach")
	alice.Refused("mesh_dm", client.Args{"to": "bob", "text": "x", "attachments": []string{"nope"}}, message.NotFound, "nope")
	mt.Equal(t, mt.Texts(bob.Drain()), []string{"by reference"})

	binary := filepath.Join(t.TempDir(), "blob")
	mt.Must(t, os.WriteFile(binary, []byte("\xff\x00\r\n"), 0o600))
	m.Run("dm", "bob", "binary", "--attach", binary)
	mt.Equal(t, []string{m.Run("artifact", "get", bob.Next().Attachments[0].ID)}, []string{"\xff\x00\r\n"})
}

func TestPackedOutputIsStubbedAndRetrievedAfterARestart(t *testing.T) {
	m, alice, _ := pair(t)
	var output strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&output, "line %d\n", i)
	}
	var packed protocol.PackResult
	mt.Must(t, alice.C.Do(t.Context(), protocol.ContextPack, protocol.Pack{ToolName: "bash", ToolCallID: "c1", Text: output.String()}, &packed))
	mt.Contains(t, packed.Text, "\nline 1498\n[Bytes ", packed.ID, "]\nline 4501\n", "line 4999\n")
	alice.Process.Kill()

	messages := append([]client.Args{{"role": "tool", "tool_call_id": "c1", "content": packed.Text}}, slices.Repeat([]client.Args{{"role": "user"}}, 24)...)
	enforce := func(settings client.Args) (result stub.Result, err error) {
		return result, alice.C.Do(t.Context(), protocol.ContextEnforce, client.Args{"messages": messages, "settings": settings}, &result)
	}
	alice = m.Start("alice")
	if _, err := enforce(client.Args{"enabled": true}); !errors.Is(err, message.Invalid) {
		t.Fatalf("without retrievalToolAvailable: %v", err)
	}
	result, err := enforce(client.Args{"enabled": true, "retrievalToolAvailable": true})
	if mt.Must(t, err); len(result.Messages) > 1000 {
		t.Fatalf("not stubbed: %+v", result.Report)
	}
	mt.Contains(t, string(result.Messages), packed.ID)
	mt.Equal(t, []string{m.Run("artifact", "get", packed.ID)}, []string{output.String()})
}
