package mesh

import (
	"context"

	"github.com/meshmail/meshmail/mesh/internal/wire"
)

// Forgotten returns the position that was left behind when an agent was last forgotten, if it was.
func (c *Conn) Forgotten(ctx context.Context, agent string) (p Position, err error) {
	s, err := c.last(ctx, wire.Directory, wire.Entry(wire.ForgottenEntry, agent))
	if s.seq != 0 {
		err = wire.Decode(s.data, &p)
	}
	return p, err
}

// Positioned returns the agents that have a read position or were forgotten; one may come twice.
// It takes the operator's credential.
func (c *Conn) Positioned(ctx context.Context) ([]string, error) {
	agents, err := c.names(ctx, wire.ForgottenEntry)
	if err != nil {
		return nil, err
	}
	subjects, err := c.Tally(ctx, Feed{stream: wire.Positions, filter: wire.Position("*")})
	for subject := range subjects {
		agents = append(agents, wire.FromEnd(subject, 0))
	}
	return agents, err
}
