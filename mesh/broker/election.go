package broker

import (
	"sync"
	"time"
	_ "unsafe" // for go:linkname
)

// nats-server has no setting for these. A test pins their names.
var (
	//go:linkname minElectionTimeout github.com/nats-io/nats-server/v2/server.minElectionTimeout
	minElectionTimeout time.Duration
	//go:linkname maxElectionTimeout github.com/nats-io/nats-server/v2/server.maxElectionTimeout
	maxElectionTimeout time.Duration
)

// hastenElections lets sends resume within ten seconds of a leader's loss. By
// default its followers wait four to nine, and as long again after a split vote.
// An idle leader's heartbeats can be two seconds apart, which sets the floor.
var hastenElections = sync.OnceFunc(func() {
	minElectionTimeout, maxElectionTimeout = 3*time.Second, 5*time.Second
})
