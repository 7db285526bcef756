package hosts

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/tools/meshtools"
)

const choiceVersion = 1

// choice is what a conversation has set with mesh_status. It has the same again when it is resumed.
type choice struct {
	Version int `json:"version"`
	// Names are those that it has had, and so may take again.
	Names []string `json:"names,omitempty"`
	// Roles, unless nil, replace those of the window's settings.
	Roles []string `json:"roles"`
}

var errPassing = message.Denied.Errorf("a subagent or a one-shot run takes no name or role; start a run with MESHMAIL_AGENT to give it one")

// roles returns those that the window holds. It needs mu.
func (w *Window) roles() []string {
	if w.choice.Roles != nil {
		return w.choice.Roles
	}
	return w.cfg.Roles
}

func (w *Window) setRoles(ctx context.Context, roles []string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.record.Passing || w.record.Hidden {
		return errPassing
	}
	if err := w.sidecar.HoldRoles(ctx, roles); err != nil {
		return err
	}
	w.choice.Roles = append([]string{}, roles...)
	w.saveChoice()
	return nil
}

// rename moves the window to a name that is nobody else's, with its roles, channels and status.
func (w *Window) rename(ctx context.Context, name string) (meshtools.Session, string, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.checkRename(ctx, name); err != nil {
		return w.session, "", err
	}
	old, card := w.sidecar, w.sidecar.Conn.Directory.Card()
	w.choice.Names = slices.Compact(slices.Sorted(slices.Values(append(w.choice.Names, old.Conn.Agent()))))
	// The roles and channels move, so that nobody counts on the old name for them.
	give := func(from directory.Card) error {
		return old.Conn.Directory.UpdateCard(ctx, func(card *directory.Card) { card.Roles, card.Channels = from.Roles, from.Channels })
	}
	if err := give(directory.Card{}); err != nil {
		return w.session, "", err
	}
	w.awaitLeaving(ctx, name)
	if err := w.takeName(ctx, name); err != nil {
		if errors.Is(err, message.Conflict) {
			err = message.Conflict.Errorf("another window is using the name %s: choose another", name)
		}
		return w.session, "", errors.Join(err, give(card))
	}
	w.sidecar.Waking.Greet("") // the tool's answer says who it is
	if !slices.Contains(w.choice.Names, name) {
		w.choice.Names = append(w.choice.Names, name)
	}
	if w.record.Conversation != "" {
		w.rememberName(name)
	}
	// The old name's posts are all read, so the new one's begin now.
	for channel, membership := range card.Channels {
		if _, err := w.sidecar.Inbox.Join(ctx, channel, membership.Mode, 0); err != nil {
			return w.session, "", fmt.Errorf("you are now %s, but not a member of #%s: %w", name, channel, err)
		}
	}
	err := w.sidecar.Inbox.Update(ctx, func(now *directory.Card) {
		now.Status, now.Activity, now.Attention = card.Status, card.Activity, card.Attention
	})
	return w.session, "Mail to " + old.Conn.Agent() + ", even a reply, no longer reaches you: tell those who may write there.", err
}

// awaitLeaving waits until this process has let go of a name that it has only just left.
func (w *Window) awaitLeaving(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(ctx, vacateTimeout)
	defer cancel()
	for ctx.Err() == nil && w.cfg.Home.HolderPID(w.cfg.Space, name) == os.Getpid() {
		time.Sleep(closeDelay / 5)
	}
}

// checkRename fails if the window may not take a name, or would leave mail behind. It needs mu.
func (w *Window) checkRename(ctx context.Context, name string) error {
	if w.record.Passing || w.record.Hidden {
		return errPassing
	}
	if err := w.checkFree(ctx, name); err != nil {
		return err
	}
	// What waits under the old name was meant for this conversation, and would go to the next window.
	state, err := w.sidecar.Inbox.State(ctx)
	switch unread := state.Unread; {
	case err != nil:
		return err
	case len(state.Holding) > 0:
		return message.Conflict.Errorf("reply to %s first: a request stays with the name that took it", strings.Join(state.Holding, ", "))
	case unread.Mail+unread.Mentions+unread.Posts > 0:
		return message.Conflict.Errorf("%s would stay behind under your old name: call mesh_inbox first", framing.Plural(unread.Mail+unread.Mentions+unread.Posts, "unread message"))
	}
	sent, err := w.sidecar.Conn.History.Receipts(ctx, nil)
	for _, r := range sent {
		if r.Kind == message.Anycast && (r.State == mail.Stored || r.State == mail.Claimed) {
			return message.Conflict.Errorf("the reply to your request %s would go to your old name: wait for it, or cancel it, first", r.ID)
		}
	}
	return err
}

// checkFree fails for a name that is another's, or that another may yet take. It needs mu.
func (w *Window) checkFree(ctx context.Context, name string) error {
	if w.cfg.Invitation != nil {
		_, err := w.cfg.Invitation.Credential(name, w.roles())
		return err
	}
	if name == w.cfg.Agent || slices.Contains(w.choice.Names, name) {
		return nil
	}
	if name == w.cfg.Person {
		return message.Conflict.Errorf("%s is the person's name: choose another", name)
	}
	for _, host := range append(Names(), w.host.name) {
		if strings.HasPrefix(name+"-", host+"-") {
			return message.Conflict.Errorf("names such as %s are given to windows as they open: choose another", name)
		}
	}
	cards, err := w.sidecar.Conn.Directory.Cards(ctx, []string{name})
	if _, taken := cards[name]; taken {
		return message.Conflict.Errorf("%s is another agent's name: choose another. To be that agent, your user can resume its conversation, or open a window with MESHMAIL_AGENT=%[1]s", name)
	}
	return err
}

// mayKeep reports whether a window's next conversation takes over a name from the one before. It needs mu.
func (w *Window) mayKeep(name string) bool {
	return w.automatic && w.belongsHere(name) || slices.Contains(w.choice.Names, name)
}

func (w *Window) choiceFile(conversation string) string {
	return conversationFile(w.cfg.Home, w.cfg.Space, conversation) + "-choice"
}

func (w *Window) choiceOf(conversation string) (c choice) {
	data, _ := os.ReadFile(w.choiceFile(conversation))
	if json.Unmarshal(data, &c) != nil || c.Version != choiceVersion {
		return choice{}
	}
	return c
}

// saveChoice stores the conversation's choice, if it has made one. It needs mu.
func (w *Window) saveChoice() {
	if w.record.Conversation == "" || w.choice.Names == nil && w.choice.Roles == nil {
		return
	}
	w.choice.Version = choiceVersion
	if err := writePrivate(w.choiceFile(w.record.Conversation), marshal(w.choice)); err != nil {
		w.cfg.Log.Warn("this conversation will not get its roles back", "err", err)
	}
}

// recallChoice gives a resumed conversation what it chose, in place of what the one before it did. It needs mu.
func (w *Window) recallChoice(ctx context.Context) {
	before := w.roles()
	w.choice = w.choiceOf(w.record.Conversation)
	if slices.Equal(before, w.roles()) {
		return
	}
	if err := w.sidecar.HoldRoles(ctx, w.roles()); err != nil {
		w.cfg.Log.Warn("this conversation does not get its roles back", "err", err)
		w.choice.Roles = append([]string{}, before...)
	}
}
