package mesh

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// atName finds @name, but not inside an address or a path, nor at the start of a longer word.
var atName = regexp.MustCompile(`(?:^|[^\w./@-])@([\w-]+)`)

// post stores a post, then a pointer for each member that it mentions. If the
// sender dies in between, a member still finds the mention when it reads that far.
func (c *Conn) post(ctx context.Context, d Draft, nonce string) (Sent, error) {
	if c.opts.Posts != nil && !slices.Contains(c.opts.Posts, d.To) {
		return Sent{}, message.Denied.Errorf("the invitation of %s does not let it post in #%s", c.Agent(), d.To)
	}
	members, strangers, err := c.mentioned(ctx, d)
	if err != nil {
		return Sent{}, err
	}
	d.Mentions = members
	sent, seq, err := c.store(ctx, wire.Post(d.To, c.Agent()), d, jetstream.WithMsgID(nonce))
	if err != nil {
		return Sent{}, err
	}
	for _, name := range members {
		// A second pointer to one post is harmless, so it needs no nonce.
		if _, err := c.put(ctx, wire.Mention(name, d.To, c.Agent()), wire.Pointer(seq)); err != nil {
			return Sent{}, err
		}
	}
	sent.Mentioned, sent.Strangers = members, strangers
	return sent, nil
}

// mentioned sorts the agents that a post names into members of its channel and others.
func (c *Conn) mentioned(ctx context.Context, d Draft) (members, strangers []string, err error) {
	for _, name := range d.Mentions {
		if err := c.Require(ctx, message.DM, name); err != nil {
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
	cards, err := c.Cards(ctx, names)
	for _, name := range names {
		card, exists := cards[name]
		if _, member := card.Channels[d.To]; member && name != c.Agent() {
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
