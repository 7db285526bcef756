package directory

import (
	"crypto/aes"
	"crypto/cipher"
	"strings"

	"github.com/meshmail/meshmail/mesh/message"
)

// PrivatePrefix starts the name of a private channel. Its posts lie among the
// others, sealed with a key that only its invited members have. The name alone
// decides, so no post is ever sent in the clear by mistake.
const PrivatePrefix = "private-"

// Cipher returns nil unless the agent has the channel's key.
func (c *Client) Cipher(channel string) cipher.AEAD {
	if c.store.Credential().ChannelKey == nil {
		return nil
	}
	block, err := aes.NewCipher(c.store.Credential().ChannelKey(channel))
	if err != nil {
		return nil
	}
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

// CheckInvited fails for a private channel that the agent was not invited to.
func (c *Client) CheckInvited(kind message.Kind, name string) error {
	if kind == message.Channel && strings.HasPrefix(name, PrivatePrefix) && c.Cipher(name) == nil {
		return message.Denied.Errorf("#%s is private, and the invitation of %s does not name it", name, c.store.Agent())
	}
	return nil
}
