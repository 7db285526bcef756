package broker

import (
	"context"
	"fmt"
	"net"
	"os"
	"strconv"

	"github.com/google/renameio/v2"
)

// monitorFile holds the port of NATS's monitoring endpoint, which takes no credential and so stays on loopback.
const (
	monitorFile = "monitor"
	monitorHost = "127.0.0.1"
)

// Monitor returns the monitoring port, or 0.
func (l Local) Monitor() int {
	text, _ := os.ReadFile(l.path(monitorFile))
	port, _ := strconv.Atoi(string(text))
	return port
}

// SetMonitor stores the monitoring port, 0 for none, and stops a broker that has another.
func (l Local) SetMonitor(ctx context.Context, port int) error {
	if port == l.Monitor() {
		return nil
	}
	if err := CheckFree(ctx, monitorAddress(port)); err != nil {
		return err
	}
	if err := os.MkdirAll(l.Dir, 0o700); err != nil {
		return err
	}
	if err := renameio.WriteFile(l.path(monitorFile), []byte(strconv.Itoa(port)), 0o600); err != nil {
		return err
	}
	_, err := l.Stop(ctx)
	return err
}

func monitorAddress(port int) string { return fmt.Sprint(monitorHost, ":", port) }

// CheckFree fails if an address cannot be listened on.
func CheckFree(ctx context.Context, address string) error {
	probe, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return probe.Close()
}
