// Package channel posts to a channel and points its mentioned members at the post. Callers post with mesh.Conn.Send.
// Membership is on an agent's card in package directory, and package inbox joins and reads.
package channel

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/internal/store"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
)

// Client is safe for concurrent use.
type Client struct {
	store     *store.Conn
	directory *directory.Client
	mail      *mail.Client
}

// New returns the client of a connection.
func New(conn *store.Conn, dir *directory.Client, sender *mail.Client) *Client {
	return &Client{store: conn, directory: dir, mail: sender}
}

// atName finds @name, but not inside an address or a path, nor at the start of a longer word.
var atName = regexp.MustCompile(`(?:^|[^\w./@-])@([\w-]+)`)

// Post stores a post, then a pointer for each member that it mentions. If the
// sender dies in between, a member still finds the mention when it reads that far.
func (c *Client) Post(ctx context.Context, d mail.Draft, nonce string) (mail.Sent, error) {
	if c.store.Credential().Posts != nil && !slices.Contains(c.store.Credential().Posts, d.To) {
		return mail.Sent{}, message.Denied.Errorf("the invitation of %s does not let it post in #%s", c.store.Agent(), d.To)
	}
	members, strangers, err := c.mentioned(ctx, d)
	if err != nil {
		return mail.Sent{}, err
	}
	d.Mentions = members
	sent, seq, err := c.mail.Append(ctx, wire.Post(d.To, c.store.Agent()), d, store.Once(nonce))
	if err != nil {
		return mail.Sent{}, err
	}
	for _, name := range members {
		// A second pointer to one post is harmless, so it needs no nonce.
		if _, err := c.store.Put(ctx, wire.Mention(name, d.To, c.store.Agent()), wire.Pointer(seq)); err != nil {
			return mail.Sent{}, err
		}
	}
	sent.Mentioned, sent.Strangers = members, strangers
	return sent, nil
}

// mentioned sorts the agents that a post names into members of its channel and others.
func (c *Client) mentioned(ctx context.Context, d mail.Draft) (members, strangers []string, err error) {
	for _, name := range d.Mentions {
		if err := c.directory.Require(ctx, message.DM, name); err != nil {
			return nil, nil, err
		}
	}
	names := slices.Clone(d.Mentions)
	if !d.Quiet && strings.Contains(d.Text, "@") {
		for _, match := range atName.FindAllStringSubmatch(d.Text, -1) {
			if name := strings.ToLower(match[1]); message.ValidName(name) {
				names = append(names, name)
			}
		}
	}
	if len(names) == 0 {
		return nil, nil, nil
	}
	slices.Sort(names)
	names = slices.Compact(names)
	cards, err := c.directory.Cards(ctx, names)
	for _, name := range names {
		card, exists := cards[name]
		if _, member := card.Channels[d.To]; member && name != c.store.Agent() {
			members = append(members, name)
		} else if exists && !member {
			strangers = append(strangers, name)
		}
	}
	if len(members) > message.MaxMentions {
		err = message.TooLarge.Errorf("the post mentions %d members; the limit is %d", len(members), message.MaxMentions)
	}
	return members, strangers, err
}
