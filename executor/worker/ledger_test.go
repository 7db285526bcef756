package worker

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshmail/meshmail/executor/cli"
	"github.com/meshmail/meshmail/mesh/message"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// firstDay is where the clock of synctest starts, at midnight UTC.
const firstDay = "2000-01-01"

func newLedger(t *testing.T, dir string, caps cli.Caps) *ledger {
	t.Helper()
	l, err := openLedger(dir, caps)
	mt.Must(t, err)
	return l
}

// spend counts one request, and returns the most that it was allowed to cost.
func spend(t *testing.T, l *ledger, usage cli.Usage, counts bool) float64 {
	t.Helper()
	limit, err := l.begin(2)
	mt.Must(t, err)
	mt.Must(t, l.end(usage, counts))
	return limit
}

func TestLedgerAddsUpAndOutlivesARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		l := newLedger(t, dir, cli.Caps{})
		spend(t, l, cli.Usage{Input: 1, Cached: 2, Output: 3, CostUSD: new(0.5)}, true)
		spend(t, l, cli.Usage{Input: 4}, true)
		spend(t, l, cli.Usage{}, false) // the CLI could not take it
		_, err := l.begin(0)            // the worker dies during this one
		mt.Must(t, err)
		want := message.Spending{Day: firstDay, Requests: 3, Tokens: 10, USD: 0.5, Unpriced: 1}
		if got := *newLedger(t, dir, cli.Caps{}).spent(); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func TestEachCapHoldsUntilMidnight(t *testing.T) {
	for _, caps := range []cli.Caps{{Requests: 1}, {Tokens: 10}, {USD: 1}} {
		synctest.Test(t, func(t *testing.T) {
			l := newLedger(t, t.TempDir(), caps)
			spend(t, l, cli.Usage{Output: 10, CostUSD: new(1.0)}, true)
			time.Sleep(24*time.Hour - time.Second)
			if _, err := l.begin(0); !errors.Is(err, cli.ErrBudgetSpent) {
				t.Errorf("%+v: before midnight, got %v", caps, err)
			}
			time.Sleep(time.Second)
			if err, got := l.check(), *l.spent(); err != nil || got != (message.Spending{Day: "2000-01-02"}) {
				t.Errorf("%+v: at midnight, got %+v, %v", caps, got, err)
			}
		})
	}
}

func TestRequestMayCostOnlyWhatIsLeftOfTheDay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, usage := newLedger(t, t.TempDir(), cli.Caps{USD: 3}), cli.Usage{CostUSD: new(1.75)}
		mt.Equal(t, []float64{spend(t, l, usage, true), spend(t, l, usage, true)}, []float64{2, 1.25})
	})
}

func TestUnreadableLedgerIsNotTakenForAnEmptyOne(t *testing.T) {
	for _, stored := range []string{"", `{"format":1,`, `{"format":2}`} {
		path := filepath.Join(t.TempDir(), "spending.json")
		mt.Must(t, os.WriteFile(path, []byte(stored), 0o600))
		if _, err := openLedger(filepath.Dir(path), cli.Caps{}); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("%q: got %v", stored, err)
		}
	}
}
