package broker

import (
	"testing"
	"time"
)

// Were they renamed, the links would still build, and be zero.
func TestElectionTimeoutsAreTheServers(t *testing.T) {
	if minElectionTimeout != 4*time.Second || maxElectionTimeout != 9*time.Second {
		t.Fatalf("nats-server's election time-outs read as %s and %s", minElectionTimeout, maxElectionTimeout)
	}
}
