package inbox

import (
	"context"

	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/inbox/internal/machine"
)

// startWatching starts the news. It can be repeated.
func (in *Inbox) startWatching() (err error) {
	in.following.Lock()
	if in.watch == nil {
		reconnects := in.conn.Store.Signals.Reconnects()
		in.do(func(*machine.Machine) { in.reconnects = reconnects })
		in.watch, err = in.conn.Feeds.Watch(in.life, in.hear, in.opts.Roles)
	}
	in.following.Unlock()
	if err != nil {
		return err
	}
	return in.followCard()
}

// SetRoles replaces the roles whose requests reads take. The credential must allow them.
func (in *Inbox) SetRoles(ctx context.Context, roles []string) error {
	if err := in.Open(ctx); err != nil {
		return err
	}
	if err := in.watch.FollowRoles(roles); err != nil {
		return err
	}
	if err := in.Update(ctx, func(card *directory.Card) { card.Roles = roles }); err != nil {
		return err
	}
	in.do(func(m *machine.Machine) { m.SetRoles(roles) })
	return nil
}

// followCard gives the machine the agent's card, once news of its channels flows, so that no post falls in between.
func (in *Inbox) followCard() error {
	in.following.Lock()
	defer in.following.Unlock()
	if in.watch == nil {
		return nil
	}
	card := in.conn.Directory.Card()
	wanted := func(name string) bool {
		m, member := card.Channels[name]
		return member && m.Mode != machine.Muted
	}
	for name := range card.Channels {
		if !wanted(name) || in.followed[name] {
			continue
		}
		if err := in.watch.Follow(name); err != nil {
			in.maintenance.cardStale.Store(true)
			in.scheduleMaintenance()
			return err
		}
		in.followed[name] = true
	}
	in.do(func(m *machine.Machine) { m.SetCard(card) })
	for name := range in.followed {
		if !wanted(name) {
			in.watch.Unfollow(name)
			delete(in.followed, name)
		}
	}
	return nil
}

// hear passes news on to the machine, and to the work that the driver does itself.
func (in *Inbox) hear(n feed.News) {
	in.logJunk(n.Record)
	in.do(func(m *machine.Machine) {
		if m.Hear(n); n.What == feed.QueueChanged {
			for _, c := range in.claims {
				c.checkSoon()
			}
		}
	})
	if n.What == feed.CardChanged {
		in.maintenance.cardStale.Store(true)
	}
	if n.What == feed.CardChanged || n.What == feed.NewsMissed {
		in.scheduleMaintenance()
	}
}
