package mesh_test

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/meshmail/meshmail/mesh"

	"github.com/meshmail/meshmail/mesh/artifact"
	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/mesh/task"
)

// Users have these bytes on their disks, so no file in testdata/golden ever changes. Each was written
// by the first release that had its version. A new kind or version adds a file, and a value below.

var (
	goldenPrice    = 0.25
	goldenEnvelope = wire.Envelope{
		From: "ann", Text: "Zoë\n", Mentions: []string{"bob"}, ReplyTo: "1ns3aq0f1yrdh", Thread: "2ns3aq0f1yrdh",
		Outcome: message.Done, Quiet: true, Expires: time.Hour, Depth: 1,
		Attachments: []message.Attachment{{ID: "art_ann_x", Name: "a.txt", Size: 70_000, Hold: "ann.f.T"}},
		Cost:        &message.Cost{Tokens: 1500, USD: &goldenPrice, Where: "host:/src"},
	}
)

// goldenRecords are the values in testdata/golden. Every field is set, and no map has a second key, whose place would vary.
var goldenRecords = []wire.Record{
	goldenEnvelope,
	wire.Pointer(300),
	feed.Copy{Seq: 2, Kind: message.Anycast, To: "work", Envelope: goldenEnvelope, Time: 1_700_000_000_000_000_000},
	mesh.KeyUse{ID: "1ns3aq0f1yrdh", Kind: message.DM, To: "bob"},
	mail.ReceiptRecord{State: mail.Read, IDs: []string{"1ns3aq0f1yrdh", "2ns3aq0f1yrdh"}},
	task.Deadline{Role: "work", Request: 3, In: time.Minute},
	task.ClaimRecord{Outcome: task.Held, Tries: 2, Since: 1_700_000_000_000, Seen: true, Pause: time.Second},
	task.EndedRuns{Spans: feed.Spans{{After: 1, UpTo: 40}}, Seq: 40, Time: 1_700_000_000_000_000_000},
	task.DeadLetter{Request: 4, Envelope: goldenEnvelope},
	directory.Card{
		Roles: []string{"work"}, Channels: map[string]directory.Membership{"news": {Mode: "quiet", Joined: 5, After: 6, Heard: 7}},
		Attention: "focus", Status: "working", Activity: "reading",
		Spent: &directory.Spent{Day: "2027-01-04", Requests: 8, Tokens: 9, USD: 0.5, Unpriced: 1},
	},
	feed.Position{
		Tracks: map[string]*feed.Track{feed.MailTrack: {Done: feed.Spans{{After: 0, UpTo: 10}, {After: 12, UpTo: 13}}, Shown: map[uint64]feed.Mark{11: {Start: 100, End: 200, Times: 2}}}},
		Junk:   1, Notes: []string{"a notice"},
	},
	wire.Bytes("\x00\xffpiece"),
	mail.Hold{Reader: "bob", Until: time.Hour, Ended: true},
	artifact.PackedRecord{File: "f", Handle: "art_ann_x", Tool: "shell", Digests: [][32]byte{{1, 2, 3}}},
	directory.Pulse{Status: "idle", Unread: 2, Oldest: time.Second, Wakes: true, Machine: "m", Slowed: true},
}

func goldenPath(kind string, version int, extension string) string {
	return filepath.Join("testdata", "golden", fmt.Sprint(strings.ReplaceAll(kind, " ", "-"), ".", version, extension))
}

func TestGoldenRecords(t *testing.T) {
	for _, want := range goldenRecords {
		schema := want.Schema()
		t.Run(schema.Name, func(t *testing.T) {
			var stored []byte
			got := reflect.New(reflect.TypeOf(want))
			for version := 1; version <= schema.Version; version++ {
				text, err := os.ReadFile(goldenPath(schema.Name, version, ".hex"))
				if err != nil {
					t.Fatalf("%v; today's bytes are %x", err, wire.Encode(want))
				}
				stored, _ = hex.DecodeString(strings.TrimSpace(string(text)))
				got.Elem().SetZero()
				if err := wire.Decode(stored, got.Interface().(wire.Record)); err != nil {
					t.Fatalf("version %d does not open: %v", version, err)
				}
			}
			if !reflect.DeepEqual(got.Elem().Interface(), want) {
				t.Errorf("it opens as %+v", got.Elem())
			}
			if written := wire.Encode(want); !bytes.Equal(written, stored) {
				t.Errorf("a released sidecar expects\n%x, and today's writes\n%x", stored, written)
			}
			checkFields(t, reflect.ValueOf(want), true)
		})
	}
}

// checkFields finds a field that was put in a record's body, where a released sidecar would refuse it,
// and an added field in a place from which it would not be stored.
func checkFields(t *testing.T, v reflect.Value, mayAdd bool) {
	switch v.Kind() {
	case reflect.Pointer:
		checkFields(t, v.Elem(), false)
	case reflect.Slice, reflect.Map:
		for _, element := range v.Seq2() {
			checkFields(t, element, false)
		}
	case reflect.Struct:
		for f, value := range v.Fields() {
			inBody, added := f.IsExported() && f.Tag.Get("msgpack") != "-", f.Tag.Get("added") != ""
			switch {
			case added && (inBody || !mayAdd):
				t.Errorf(`%s.%s must be tagged msgpack:"-", and lie in a record`, v.Type(), f.Name)
			case inBody && value.IsZero() && v.Type() != reflect.TypeFor[feed.Span]():
				t.Errorf("%s.%s is not in the golden bytes: see wire.Record for how to add a field", v.Type(), f.Name)
			case inBody:
				checkFields(t, value, mayAdd && f.Type.Implements(reflect.TypeFor[wire.Record]()))
			}
		}
	}
}

func TestEveryVersionHasGoldenBytes(t *testing.T) {
	source, err := parser.ParseFile(token.NewFileSet(), "internal/wire/versions.go", nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	records := 0
	for node := range ast.Preorder(source) {
		spec, ok := node.(*ast.ValueSpec)
		if !ok {
			continue
		}
		name := spec.Names[0].Name
		switch value := spec.Values[0].(type) {
		case *ast.CompositeLit:
			records++
			kind, _ := strconv.Unquote(value.Elts[0].(*ast.BasicLit).Value)
			if !slices.ContainsFunc(goldenRecords, func(r wire.Record) bool { return r.Schema().Name == kind }) {
				t.Errorf("%s has no value in goldenRecords", name)
			}
		case *ast.BasicLit:
			newest, _ := strconv.Atoi(value.Value)
			for version := 1; version <= newest; version++ {
				pattern := goldenPath(strings.ToLower(strings.TrimSuffix(name, "Version")), version, ".*")
				if found, _ := filepath.Glob(pattern); found == nil {
					t.Errorf("%s has no file %s", name, pattern)
				}
			}
		default:
			t.Errorf("%s is neither a schema nor a version", name)
		}
	}
	if records != len(goldenRecords) {
		t.Errorf("versions.go has %d kinds of record, and goldenRecords %d", records, len(goldenRecords))
	}
}
