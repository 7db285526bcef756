package broker_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/meshmail/meshmail/mesh/broker"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

func streamIn(t *testing.T, store, name string) string {
	t.Helper()
	found, _ := filepath.Glob(filepath.Join(store, "jetstream", "*", "streams", name))
	if len(found) != 1 {
		t.Fatalf("stream %s is at %v", name, found)
	}
	return found[0]
}

func stream(t *testing.T, m *mt.Mesh, name string) string { return streamIn(t, m.Broker().Dir, name) }

func firstBlock(dir string) string { return filepath.Join(dir, "msgs", "1.blk") }

// edit changes a file in place, as a failing disk would.
func edit(t *testing.T, path string, change func([]byte) []byte) {
	t.Helper()
	data, err := os.ReadFile(path)
	mt.Must(t, err)
	data = change(data)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	mt.Must(t, err)
	_, err = file.Write(data)
	mt.Must(t, err)
	mt.Must(t, file.Truncate(int64(len(data))))
	mt.Must(t, file.Close())
}

// offset returns where the nth record of a block starts, counting from 0.
func offset(block []byte, n int) (at int) {
	for range n {
		at += int(binary.LittleEndian.Uint32(block[at:]) &^ (1 << 31))
	}
	return at
}

func copyFolder(t *testing.T, from, to string) {
	t.Helper()
	mt.Must(t, os.RemoveAll(to))
	mt.Must(t, exec.CommandContext(t.Context(), "cp", "-Rp", from, to).Run())
}

func crash(t *testing.T, m *mt.Mesh) {
	t.Helper()
	a, _ := m.Broker().Running()
	if a.PID == 0 {
		t.Fatal("the broker is not running")
	}
	mt.Must(t, syscall.Kill(a.PID, syscall.SIGKILL))
	mt.Eventually(t, "the broker is gone", func() bool { _, running := m.Broker().Running(); return !running })
}

// moments are the times at which damage can come. Each returns once the broker has dealt with it.
var moments = map[string]func(t *testing.T, m *mt.Mesh, damage func()){
	"after a crash": func(t *testing.T, m *mt.Mesh, damage func()) { crash(t, m); damage(); m.Run("up") },
	"after a stop":  func(_ *testing.T, m *mt.Mesh, damage func()) { m.Run("down"); damage(); m.Run("up") },
	"while running": func(t *testing.T, m *mt.Mesh, damage func()) {
		damage()
		mt.Eventually(t, "the broker deals with the damage", func() bool {
			incidents, _ := m.Broker().Incidents()
			return len(incidents) > 0 && !slices.ContainsFunc(incidents, func(i broker.Incident) bool { return !i.Told })
		})
	},
}

func states(t *testing.T, m *mt.Mesh, ids ...string) (states []mail.State) {
	t.Helper()
	var answer struct{ Receipts []mail.Receipt }
	mt.Must(t, json.Unmarshal([]byte(m.Run(append([]string{"receipts", "--as", "ann", "--json"}, ids...)...)), &answer))
	for _, r := range answer.Receipts {
		states = append(states, r.State)
	}
	return states
}

// inbox reads and confirms an agent's mail, and returns it with the text of the answer.
func inbox(t *testing.T, m *mt.Mesh, agent string) ([]message.Item, string) {
	t.Helper()
	reader := m.Start(agent)
	defer reader.Process.Stop()
	read := reader.Read(protocol.Read{})
	reader.Ack(message.IDs(read.Shown)...)
	return read.Shown, read.Text
}

func doctor(m *mt.Mesh) (text string, healthy bool) {
	cmd := m.Command("doctor", "--least-free", "1")
	cmd.Env = append(cmd.Env, "HOME="+m.T.TempDir())
	out, err := cmd.CombinedOutput()
	return string(out), err == nil
}

func send(t *testing.T, m *mt.Mesh, from string, args ...string) string {
	t.Helper()
	var sent mail.Sent
	mt.Must(t, json.Unmarshal([]byte(m.Run(append(args, "--json", "--as", from)...)), &sent))
	return sent.ID
}

func TestDamagedMailboxLosesOnlyWhatItReports(t *testing.T) {
	block := func(change func([]byte) []byte) func(*testing.T, string, string) {
		return func(t *testing.T, dir, _ string) { edit(t, firstBlock(dir), change) }
	}
	// Ten messages are sent, of which the first two are read. lost counts from 0.
	cases := map[string]struct {
		damage func(t *testing.T, dir, older string)
		lost   []int
	}{
		"a flipped bit":        {block(func(b []byte) []byte { return bytes.Replace(b, []byte("old-4"), []byte("oLd-4"), 1) }), nil},
		"an overwritten text":  {block(func(b []byte) []byte { return bytes.Replace(b, []byte("old-4"), []byte("XXXXX"), 1) }), []int{4}},
		"zeros over two":       {block(func(b []byte) []byte { clear(b[offset(b, 3)+40 : offset(b, 4)+40]); return b }), []int{3, 4}},
		"cut within a record":  {block(func(b []byte) []byte { return b[:offset(b, 7)+50] }), []int{7, 8, 9}},
		"cut between records":  {block(func(b []byte) []byte { return b[:offset(b, 1)] }), []int{2, 3, 4, 5, 6, 7, 8, 9}},
		"an empty config":      {func(t *testing.T, dir, _ string) { mt.Must(t, os.Truncate(filepath.Join(dir, "meta.inf"), 0)) }, nil},
		"no block":             {func(t *testing.T, dir, _ string) { mt.Must(t, os.Remove(firstBlock(dir))) }, []int{2, 3, 4, 5, 6, 7, 8, 9}},
		"no folder":            {func(t *testing.T, dir, _ string) { mt.Must(t, os.RemoveAll(dir)) }, []int{2, 3, 4, 5, 6, 7, 8, 9}},
		"the folder from then": {func(t *testing.T, dir, older string) { copyFolder(t, older, dir) }, []int{6, 7, 8, 9}},
	}
	for name, c := range cases {
		for when, moment := range moments {
			if mt.Race() && !strings.Contains(when, "run") {
				continue // a repair before the server starts has nothing to race with
			}
			t.Run(name+" "+when, func(t *testing.T) {
				t.Parallel()
				m, older := mt.New(t), filepath.Join(t.TempDir(), "older")
				m.Run("status", "--as", "bob")
				ann := m.Start("ann")
				var ids, kept []string
				for i := range 10 {
					switch ids = append(ids, ann.DM("bob", fmt.Sprint("old-", i))); i {
					case 1:
						inbox(t, m, "bob")
					case 5:
						copyFolder(t, stream(t, m, "MAIL_bob"), older)
					}
					if i > 1 && !slices.Contains(c.lost, i) {
						kept = append(kept, fmt.Sprint("old-", i))
					}
				}
				ann.Process.Stop()
				mt.Eventually(t, "the last copy is on disk", func() bool {
					data, _ := os.ReadFile(firstBlock(stream(t, m, "LOG_ann")))
					return bytes.Contains(data, []byte("old-9"))
				})
				dir := stream(t, m, "MAIL_bob")
				moment(t, m, func() { c.damage(t, dir, older) })

				fresh := send(t, m, "ann", "dm", "bob", "new")
				if slices.Contains(ids, fresh) {
					t.Errorf("the id %s was given twice", fresh)
				}
				mt.Equal(t, states(t, m, fresh), []mail.State{mail.Stored})
				for i, state := range states(t, m, ids...) {
					if (state == mail.Failed) != slices.Contains(c.lost, i) {
						t.Errorf("the receipt of message %d says %s", i, state)
					}
				}
				items, answer := inbox(t, m, "bob")
				mt.Equal(t, mt.Texts(items), append(kept, "new"))
				report, healthy := doctor(m)
				if c.lost == nil {
					if !healthy || strings.Contains(answer, "damaged") {
						t.Errorf("nothing was lost, yet bob read\n%s\nand doctor said\n%s", answer, report)
					}
					return
				}
				log, _ := os.ReadFile(filepath.Join(m.Broker().Dir, "broker.log"))
				for _, text := range []string{answer, report, string(log)} {
					mt.Contains(t, text, fmt.Sprintf("bob lost unread mail (%d), from ann", len(c.lost)))
				}
				if healthy {
					t.Error("doctor found no problem")
				}
				// The repair holds, and is reported once.
				crash(t, m)
				send(t, m, "ann", "dm", "bob", "newer")
				items, answer = inbox(t, m, "bob")
				if incidents, _ := m.Broker().Incidents(); len(incidents) != 1 || !slices.Contains(mt.Texts(items), "newer") {
					t.Errorf("after another crash there are incidents %+v, and bob read\n%s", incidents, answer)
				}
			})
		}
	}
}

func TestDamagedFileIsKeptAside(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	send(t, m, "bob", "dm", "bob", "precious")
	m.Run("down")
	var damaged []byte
	edit(t, firstBlock(stream(t, m, "MAIL_bob")), func(b []byte) []byte { clear(b[:30]); damaged = b; return b })
	m.Run("up")
	kept, _ := filepath.Glob(filepath.Join(m.Broker().DamagedDir(), "*", "*", "streams", "MAIL_bob", "1.blk"))
	if len(kept) != 1 {
		t.Fatalf("kept aside: %v", kept)
	}
	if data, _ := os.ReadFile(kept[0]); !bytes.Equal(data, damaged) {
		t.Error("the file was not kept as it was found")
	}
	mt.Must(t, os.RemoveAll(m.Broker().DamagedDir()))
	if report, healthy := doctor(m); !healthy {
		t.Errorf("after the report was dismissed:\n%s", report)
	}
}

func TestEveryStreamWorksAfterLosingItsBlocks(t *testing.T) {
	for name, says := range map[string]string{
		"POSTS": "some posts may be lost", "ROLE_dev": "role dev lost open requests (1 known", "CLAIMS": "may be offered again",
		"DIRECTORY": "channels, roles and settings", "POSITIONS": "may come again", "LOG_ann": "ann may have lost receipts",
	} {
		for when, moment := range moments {
			if mt.Race() && !strings.Contains(when, "run") {
				continue // a repair before the server starts has nothing to race with
			}
			t.Run(name+" "+when, func(t *testing.T) {
				t.Parallel()
				m := mt.New(t)
				ann, bob := m.Start("ann", "--join", "news"), m.Start("bob", "--join", "news", "--role", "dev")
				old := []string{ann.DM("bob", "mail"), ann.Post("news", "post"), ann.Ask("dev", "answered")}
				bob.Drain()
				bob.Reply(old[2], "answer")
				bob.Process.Stop()
				old = append(old, ann.Ask("dev", "open"))
				ann.Process.Stop()
				mt.Eventually(t, "the last copy is on disk", func() bool {
					data, _ := os.ReadFile(firstBlock(stream(t, m, "LOG_ann")))
					return bytes.Contains(data, []byte("open"))
				})
				dir := stream(t, m, name)
				moment(t, m, func() { mt.Must(t, os.RemoveAll(filepath.Join(dir, "msgs"))) })

				report, healthy := doctor(m)
				if mt.Contains(t, report, says); healthy {
					t.Error("doctor found no problem")
				}
				if name == "ROLE_dev" {
					mt.Equal(t, states(t, m, old[2:]...), []mail.State{mail.Replied, mail.Failed})
					_, answer := inbox(t, m, "ann")
					mt.Contains(t, answer, old[3]+" to role dev was lost")
				}
				ann, bob = m.Start("ann", "--join", "news"), m.Start("bob", "--join", "news", "--role", "dev")
				fresh := []string{ann.DM("bob", "new"), ann.Post("news", "new"), ann.Ask("dev", "new")}
				mt.Equal(t, states(t, m, fresh...), []mail.State{mail.Stored, mail.Stored, mail.Stored})
				shown := message.IDs(bob.Drain())
				if slices.Contains(shown, old[3]) {
					bob.Reply(old[3], "a holder takes one request at a time")
					shown = append(shown, message.IDs(bob.Drain())...)
				}
				for _, id := range fresh {
					if slices.Contains(old, id) || !slices.Contains(shown, id) {
						t.Errorf("%s is among the old ids %v, or not among the shown %v", id, old, shown)
					}
				}
			})
		}
	}
}

func TestHomePutBackGivesNoIDTwice(t *testing.T) {
	t.Parallel()
	m, older := mt.New(t), filepath.Join(t.TempDir(), "older")
	m.Run("status", "--as", "bob")
	ids := []string{send(t, m, "ann", "dm", "bob", "before")}
	m.Run("down")
	copyFolder(t, string(m.Home), older)
	ids = append(ids, send(t, m, "ann", "dm", "bob", "gone"), send(t, m, "cat", "dm", "cat", "gone with its mailbox"))
	for range 2 {
		m.Run("down")
		copyFolder(t, older, string(m.Home))
		for _, id := range []string{send(t, m, "ann", "dm", "bob", "after"), send(t, m, "cat", "dm", "cat", "after")} {
			if slices.Contains(ids, id) {
				t.Errorf("the id %s was given twice", id)
			}
			ids = append(ids, id)
		}
		items, answer := inbox(t, m, "bob")
		mt.Equal(t, mt.Texts(items), []string{"before", "after"})
		report, healthy := doctor(m)
		if healthy || strings.Count(answer, "put back from a copy") != 1 || strings.Count(report, "put back from a copy") != 1 {
			t.Errorf("bob read\n%s\nand doctor said\n%s", answer, report)
		}
	}
}

func TestOrdinaryUseIsNoDamage(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	for _, stop := range []func(){func() { crash(t, m) }, func() { m.Run("down") }} {
		ann, bob := m.Start("ann"), m.Start("bob", "--mailbox-limit", "16", "--role", "dev")
		m.Run("status", "--as", "cat")
		ann.DM("cat", "forgotten")
		// Enough for several blocks, which trimming removes.
		for range 45 {
			ann.DM("bob", strings.Repeat("x", 200_000))
			bob.Drain()
		}
		request := ann.Ask("dev", "request")
		bob.Drain()
		bob.Reply(request, "answer")
		ann.Process.Stop()
		bob.Process.Stop()
		m.Run("forget", "cat", "--yes")
		stop()
		m.Run("up")
		if incidents, err := m.Broker().Incidents(); len(incidents) > 0 || err != nil {
			t.Fatalf("incidents: %+v, %v", incidents, err)
		}
	}
}

func TestSharedBrokerIsRepairedBeforeItListens(t *testing.T) {
	t.Parallel()
	m, address := mt.New(t), fmt.Sprint("127.0.0.1:", mt.FreePort(t))
	m.Run("up", "--listen", address)
	send(t, m, "bob", "dm", "bob", "lost")
	m.Run("down")
	mt.Must(t, os.Truncate(firstBlock(stream(t, m, "MAIL_bob")), 0))
	mt.Contains(t, m.Run("up"), address)
	_, answer := inbox(t, m, "bob")
	mt.Contains(t, answer, "bob lost unread mail (1)")
}

func TestOldReceiptDoesNotApplyToANewMessage(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	m.Run("status", "--as", "bob")
	first, err := message.ParseID(send(t, m, "ann", "dm", "bob", "first"))
	mt.Must(t, err)
	next := first.Store.ID(first.Seq + 1)
	bob := m.Operator().As("bob")
	bob.Mail.SendReceipt("ann", mail.Replied, []string{first.ID(), next})
	mt.Eventually(t, "the receipt is stored", func() bool { return states(t, m, first.ID())[0] == mail.Replied })
	mt.Equal(t, []string{send(t, m, "ann", "dm", "bob", "second")}, []string{next})
	mt.Equal(t, states(t, m, next), []mail.State{mail.Stored})
}

func TestStoreWithoutACleanManifestGivesNoIDTwice(t *testing.T) {
	for name, stop := range map[string]func(*testing.T, *mt.Mesh){
		"a snapshot of a running machine": crash,
		"a copy with no manifest": func(t *testing.T, m *mt.Mesh) {
			m.Run("down")
			mt.Must(t, os.Remove(filepath.Join(m.Broker().Dir, "manifest")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m, older := mt.New(t), filepath.Join(t.TempDir(), "older")
			m.Run("join", "news", "--as", "bob", "--role", "dev")
			send(t, m, "ann", "dm", "bob", "before")
			stop(t, m)
			copyFolder(t, string(m.Home), older)
			var ids []string
			for range 2 {
				ids = append(ids, send(t, m, "ann", "dm", "bob", "mail"), send(t, m, "ann", "anycast", "dev", "request"), send(t, m, "ann", "send", "news", "post"))
				items, answer := inbox(t, m, "bob")
				if mt.Equal(t, mt.Texts(items), []string{"before", "mail", "post"}); strings.Contains(answer, "Note") {
					t.Errorf("nothing is known to be lost, and bob read\n%s", answer)
				}
				m.Run("down")
				copyFolder(t, older, string(m.Home))
				_ = os.Remove(filepath.Join(m.Broker().Dir, "manifest")) // a snapshot keeps the change times by which it would show the copy
			}
			if len(slices.Compact(slices.Sorted(slices.Values(ids)))) != len(ids) {
				t.Errorf("an id was given twice: %v", ids)
			}
		})
	}
}
