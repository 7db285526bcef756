package worker

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/meshmail/meshmail/executor/cli"
	"github.com/meshmail/meshmail/mesh/message"
)

// Users have such files on their disks, so these bytes never change.
func TestGoldenSpendingOpens(t *testing.T) {
	const stored = `{"format":1,"day":"2027-01-04","requests":1,"tokens":15,"usd":0.5}`
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "spending.json"), []byte(stored), 0o600); err != nil {
		t.Fatal(err)
	}
	l, err := openLedger(dir, cli.Caps{})
	if err != nil {
		t.Fatal(err)
	}
	if want := (dayTotal{1, message.Spending{Day: "2027-01-04", Requests: 1, Tokens: 15, USD: 0.5}}); l.today != want {
		t.Fatalf("it opens as %+v", l.today)
	}
	if err := l.store(); err != nil {
		t.Fatal(err)
	}
	if again, _ := os.ReadFile(l.path); string(again) != stored {
		t.Fatalf("it is stored again as %s", again)
	}
}
