package broker_test

import (
	"errors"
	"net"
	"testing"

	"github.com/meshmail/meshmail/mesh/broker"
)

func TestRefusalNamesTheSandboxOnlyInsideOne(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	_ = listener.Close()
	for _, inside := range []string{"", "1"} {
		t.Setenv("SANDBOX_RUNTIME", inside)
		if _, err := (broker.Address{Addr: listener.Addr().String()}).Dial(); errors.Is(err, broker.ErrSandbox) != (inside != "") {
			t.Errorf("with SANDBOX_RUNTIME=%q: %v", inside, err)
		}
	}
}
