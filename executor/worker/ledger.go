package worker

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"github.com/meshmail/meshmail/executor/cli"
	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/message"
)

// ledger is a worker's spending on one UTC day, kept on disk so that a restart does not reset it.
type ledger struct {
	path string
	caps cli.Caps

	mu    sync.Mutex
	today dayTotal
}

type dayTotal struct {
	Format int `json:"format"`
	message.Spending
}

const ledgerFormat = 1

func openLedger(dir string, caps cli.Caps) (*ledger, error) {
	l := &ledger{path: filepath.Join(dir, "spending.json"), caps: caps}
	data, err := admin.ReadSmallFile(l.path, admin.MaxSmallFile)
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	}
	if err != nil || json.Unmarshal(data, &l.today) != nil || l.today.Format != ledgerFormat {
		return nil, fmt.Errorf("the day's spending cannot be read from %s; delete it to start the day afresh", l.path)
	}
	return l, nil
}

// lock also starts a new total after midnight.
func (l *ledger) lock() (unlock func()) {
	l.mu.Lock()
	if day := time.Now().UTC().Format(time.DateOnly); day != l.today.Day {
		l.today = dayTotal{ledgerFormat, message.Spending{Day: day}}
	}
	return l.mu.Unlock
}

func (l *ledger) check() error {
	defer l.lock()()
	_, err := l.caps.Allow(l.today.Spending, 0)
	return err
}

// begin counts a request before it runs, so that a crash cannot hide it, and returns the most that it may cost.
func (l *ledger) begin(perRequest float64) (float64, error) {
	defer l.lock()()
	limit, err := l.caps.Allow(l.today.Spending, perRequest)
	if err != nil {
		return 0, err
	}
	l.today.Requests++
	return limit, l.store()
}

// end adds what a request used. One that the CLI could not take is not counted.
func (l *ledger) end(usage cli.Usage, counts bool) error {
	defer l.lock()()
	if usage.AddTo(&l.today.Spending); !counts {
		l.today.Requests = max(0, l.today.Requests-1)
	}
	return l.store()
}

func (l *ledger) store() error {
	data, _ := json.Marshal(struct {
		dayTotal
		Unpriced int `json:"unpriced,omitempty"` // the file leaves a zero out
	}{l.today, l.today.Unpriced})
	return renameio.WriteFile(l.path, data, 0o600, renameio.WithTempDir(filepath.Dir(l.path)))
}

func (l *ledger) spent() *message.Spending {
	defer l.lock()()
	return new(l.today.Spending)
}
