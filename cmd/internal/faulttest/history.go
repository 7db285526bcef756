// Package faulttest drives real sidecars and brokers through faults, and checks
// what their hosts saw. Start at [History.Check] for the rules, then at
// TestFaults, which `make test-faults` runs as root on Linux.
package faulttest

import (
	"time"

	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
)

// History is what the hosts of one run sent and were shown.
type History struct {
	// Sends are in the order they began, and Deliveries in the order they ended.
	Sends      []Send
	Deliveries []Delivery
	// Crashes are the times at which a broker was killed, or otherwise lost the record of what was read.
	Crashes []time.Time
	// Damages is empty on a cluster, where damage to one node excuses nothing.
	Damages []Damage
	// Members lists the members of each channel, and the holders of each role.
	Members map[string][]string
}

// Send is one message, however often it was tried under its key.
type Send struct {
	Kind     message.Kind
	From, To string
	// Text is unique, so that a message is known by more than its id.
	Text string
	// ReplyTo is the request that it answers, if any.
	ReplyTo string
	// Series names a run of sends of which each began after the last had ended.
	Series string
	// ID is empty if the send failed. The message may be stored all the same.
	ID    string
	Began time.Time
	// Receipt is what its sender was told in the end, if it asked.
	Receipt mail.State
}

// Delivery is one showing of a message.
type Delivery struct {
	Reader string
	message.Item
	// Began and Ended bound the read.
	Began, Ended time.Time
}
