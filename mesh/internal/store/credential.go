package store

import (
	"context"

	"github.com/nats-io/nkeys"
)

// Credential is an identity on the broker. Package admin issues them.
type Credential struct {
	JWT   string `json:"jwt"`
	Seed  string `json:"seed"`
	Agent string `json:"agent"`
	Space string `json:"space"`
	// Roles are those whose requests the credential may take.
	Roles []string `json:"roles,omitempty"`
	// Posts, unless nil, is the only channels that it may post in.
	Posts []string `json:"posts"`
	// ChannelKey returns a private channel's key, or nil.
	ChannelKey func(channel string) []byte `json:"-"`
}

// Credential returns the agent's credential.
func (c *Conn) Credential() *Credential { return c.credential.Load() }

// Roles returns the roles that the credential allows.
func (c *Conn) Roles() []string { return c.credential.Load().Roles }

// Reissue connects again with a credential for the same agent that allows more roles.
func (c *Conn) Reissue(ctx context.Context, cred Credential) error {
	c.credential.Store(&cred)
	if err := c.nc.ForceReconnect(); err != nil {
		return c.unreachable(err)
	}
	return c.Signals.Flush(ctx)
}

func (c *Conn) token() (string, error) { return c.credential.Load().JWT, nil }

func (c *Conn) sign(nonce []byte) ([]byte, error) {
	key, err := nkeys.FromSeed([]byte(c.opts.Seed))
	if err != nil {
		return nil, err
	}
	return key.Sign(nonce)
}
