package broker

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/recovery"
)

// Users have such files on their disks, so these bytes never change.
func TestGoldenIncidentsOpen(t *testing.T) {
	const stored = `{"version":1,"incidents":[{"time":"2027-01-04T00:00:00Z","account":"A","space":"test","causes":["a record is damaged"],
"stream":"MAIL_bob","lost":true,"after":1,"given":9,"last":65545,"kept":[{"After":1,"UpTo":3}],"running":true,"mended":[{"After":2,"UpTo":3}],
"copiedAt":"2027-01-04T00:00:00Z","told":true,"outcome":"bob lost unread mail (6)"}]}`
	l, at := Local{Dir: t.TempDir()}, time.Date(2027, 1, 4, 0, 0, 0, 0, time.UTC)
	dir := filepath.Join(l.Dir, "damaged")
	if err := errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(filepath.Join(dir, "incidents.json"), []byte(stored), 0o600)); err != nil {
		t.Fatal(err)
	}
	want := []Incident{{
		Time: at, Account: "A", Space: "test", Causes: []string{"a record is damaged"}, Told: true, Outcome: "bob lost unread mail (6)",
		Damage: recovery.Damage{
			Stream: "MAIL_bob", Lost: true, After: 1, Given: 9, Last: 65545, Running: true, CopiedAt: at,
			Kept: feed.Spans{{After: 1, UpTo: 3}}, Mended: feed.Spans{{After: 2, UpTo: 3}},
		},
	}}
	if got, err := l.Incidents(); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("it opens as %+v, %v", got, err)
	}
}
