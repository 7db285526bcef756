package broker

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// serverLog passes on nats-server's warnings and errors, and picks out those that the broker must act on.
type serverLog struct {
	store *store
	// fatal carries an error that ends the server, and failed one that leaves a stream unable to write.
	fatal, failed chan error
	damaged       chan struct{}
}

func (*serverLog) Noticef(string, ...any) {}
func (*serverLog) Debugf(string, ...any)  {}
func (*serverLog) Tracef(string, ...any)  {}

var corruptBlock = regexp.MustCompile(`corrupt record state in (.*\.blk):`)

func (l *serverLog) Warnf(format string, v ...any) {
	text := fmt.Sprintf(format, v...)
	l.store.log.Warn(text)
	// nats-server truncates the block as soon as this call returns, so it is copied first.
	if match := corruptBlock.FindStringSubmatch(text); match != nil {
		key, _ := filepath.Rel(l.store.root, filepath.Dir(filepath.Dir(match[1])))
		if err := keepAside(match[1], l.store.asideDir(time.Now(), key)); err != nil {
			l.store.log.Error("a damaged file could not be kept", "err", err)
		}
		trySend(l.damaged, struct{}{})
	}
}

func (l *serverLog) Errorf(format string, v ...any) {
	err := explainLimit(fmt.Errorf(format, v...))
	l.store.log.Error(err.Error())
	if outOfSpace(err.Error()) || strings.Contains(strings.ToLower(err.Error()), "critical write error") {
		trySend(l.failed, err)
	}
}

func (l *serverLog) Fatalf(format string, v ...any) { trySend(l.fatal, fmt.Errorf(format, v...)) }

func trySend[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}
