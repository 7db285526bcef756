package client_test

import (
	"context"
	"fmt"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// Two sidecars, and one message between them.
func Example() {
	ctx := context.Background()
	start := func(name string) *client.Process {
		p, err := client.Start(ctx, meshmail("sidecar", "--as", name))
		check(err)
		return p
	}
	alice, bob := start("alice"), start("bob")
	defer alice.Stop()
	defer bob.Stop()

	_, err := alice.DM(ctx, "bob", "The build is green.")
	check(err)

	answer, err := bob.Read(ctx, protocol.Read{WaitMs: 5000})
	check(err)
	for _, item := range answer.Shown {
		fmt.Printf("%s says %q\n", item.From, item.Text)
	}
	// Until this, the mail would come back after a crash.
	_, err = bob.Ack(ctx, message.IDs(answer.Shown)...)
	check(err)

	// Output: alice says "The build is green."
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
