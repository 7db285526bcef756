package mesh

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"maps"
	"slices"
	"strings"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// PrivatePrefix starts the name of a private channel. Its posts lie among the
// others, sealed with a key that only its invited members have. The name alone
// decides, so no post is ever sent in the clear by mistake.
const PrivatePrefix = "private-"

// sealer returns nil unless the agent has the channel's key.
func (c *Conn) sealer(channel string) cipher.AEAD {
	if c.opts.ChannelKey == nil {
		return nil
	}
	block, err := aes.NewCipher(c.opts.ChannelKey(channel))
	if err != nil {
		return nil
	}
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

// admitted fails for a private channel that the agent was not invited to.
func (c *Conn) admitted(kind message.Kind, name string) error {
	if kind == message.Channel && strings.HasPrefix(name, PrivatePrefix) && c.sealer(name) == nil {
		return message.Denied.Errorf("#%s is private, and the invitation of %s does not name it", name, c.Agent())
	}
	return nil
}

// seal returns what to store for a draft that admitted has passed. The subject
// is sealed in, so nobody can post a copy under another name.
func (c *Conn) seal(d Draft, subject string, env wire.Envelope) []byte {
	data := wire.Encode(env)
	if d.Kind != message.Channel || !strings.HasPrefix(d.To, PrivatePrefix) {
		return data
	}
	return c.sealer(d.To).Seal(nil, nil, data, []byte(subject))
}

// unseal returns a post's envelope, or nothing if it is private and does not open.
func (c *Conn) unseal(s stored) (data []byte) {
	channel := wire.FromEnd(s.subject, 1)
	if !strings.HasPrefix(channel, PrivatePrefix) {
		return s.data
	}
	if aead := c.sealer(channel); aead != nil {
		data, _ = aead.Open(nil, nil, s.data, []byte(s.subject))
	}
	return data
}

// Narrow drops from the agent's card the roles and private channels that its credential does not have.
func (c *Conn) Narrow(ctx context.Context) error {
	lacksRole := func(role string) bool { return !slices.Contains(c.Roles(), role) }
	lacksKey := func(channel string) bool { return c.admitted(message.Channel, channel) != nil }
	if card := c.Card(); !slices.ContainsFunc(card.Roles, lacksRole) && !slices.ContainsFunc(slices.Collect(maps.Keys(card.Channels)), lacksKey) {
		return nil
	}
	return c.UpdateCard(ctx, func(card *Card) {
		card.Roles = slices.DeleteFunc(card.Roles, lacksRole)
		maps.DeleteFunc(card.Channels, func(channel string, _ Membership) bool { return lacksKey(channel) })
	})
}
