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

// roles needs mu.
func (s *Window) roles() []string {
	if s.choice.Roles != nil {
		return s.choice.Roles
	}
	return s.cfg.Roles
}

func (s *Window) setRoles(ctx context.Context, roles []string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.record.Passing || s.record.Hidden {
		return errPassing
	}
	if err := s.sidecar.HoldRoles(ctx, roles); err != nil {
		return err
	}
	s.choice.Roles = append([]string{}, roles...)
	s.saveChoice()
	return nil
}

// rename moves the window to a name that is nobody else's, with its roles, channels and status.
func (s *Window) rename(ctx context.Context, name string) (meshtools.Session, string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkRename(ctx, name); err != nil {
		return s.session, "", err
	}
	old, card := s.sidecar, s.sidecar.Conn.Directory.Card()
	s.choice.Names = slices.Compact(slices.Sorted(slices.Values(append(s.choice.Names, old.Conn.Agent()))))
	// The roles and channels move, so that nobody counts on the old name for them.
	give := func(from directory.Card) error {
		return old.Conn.Directory.UpdateCard(ctx, func(card *directory.Card) { card.Roles, card.Channels = from.Roles, from.Channels })
	}
	if err := give(directory.Card{}); err != nil {
		return s.session, "", err
	}
	s.awaitLeaving(ctx, name)
	if err := s.takeName(ctx, name); err != nil {
		if errors.Is(err, message.Conflict) {
			err = message.Conflict.Errorf("another window is using the name %s: choose another", name)
		}
		return s.session, "", errors.Join(err, give(card))
	}
	s.sidecar.Waking.Greet("") // the tool's answer says who it is
	if !slices.Contains(s.choice.Names, name) {
		s.choice.Names = append(s.choice.Names, name)
	}
	if s.record.Conversation != "" {
		s.rememberName(name)
	}
	// The old name's posts are all read, so the new one's begin now.
	for channel, membership := range card.Channels {
		if _, err := s.sidecar.Inbox.Join(ctx, channel, membership.Mode, 0); err != nil {
			return s.session, "", fmt.Errorf("you are now %s, but not a member of #%s: %w", name, channel, err)
		}
	}
	err := s.sidecar.Inbox.Update(ctx, func(now *directory.Card) {
		now.Status, now.Activity, now.Attention = card.Status, card.Activity, card.Attention
	})
	return s.session, "Mail to " + old.Conn.Agent() + ", even a reply, no longer reaches you: tell those who may write there.", err
}

// awaitLeaving waits until this process has let go of a name that it has only just left.
func (s *Window) awaitLeaving(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(ctx, vacateTimeout)
	defer cancel()
	for ctx.Err() == nil && s.cfg.Home.HolderPID(s.cfg.Space, name) == os.Getpid() {
		time.Sleep(closeDelay / 5)
	}
}

// checkRename needs mu.
func (s *Window) checkRename(ctx context.Context, name string) error {
	if s.record.Passing || s.record.Hidden {
		return errPassing
	}
	if err := s.checkFree(ctx, name); err != nil {
		return err
	}
	// What waits under the old name was meant for this conversation, and would go to the next window.
	state, err := s.sidecar.Inbox.State(ctx)
	switch unread := state.Unread; {
	case err != nil:
		return err
	case len(state.Holding) > 0:
		return message.Conflict.Errorf("reply to %s first: a request stays with the name that took it", strings.Join(state.Holding, ", "))
	case unread.Mail+unread.Mentions+unread.Posts > 0:
		return message.Conflict.Errorf("%s would stay behind under your old name: call mesh_inbox first", framing.Plural(unread.Mail+unread.Mentions+unread.Posts, "unread message"))
	}
	sent, err := s.sidecar.Conn.History.Receipts(ctx, nil)
	for _, r := range sent {
		if r.Kind == message.Anycast && (r.State == mail.Stored || r.State == mail.Claimed) {
			return message.Conflict.Errorf("the reply to your request %s would go to your old name: wait for it, or cancel it, first", r.ID)
		}
	}
	return err
}

// checkFree fails for a name that is another's, or that another may yet take. It needs mu.
func (s *Window) checkFree(ctx context.Context, name string) error {
	if s.cfg.Invitation != nil {
		_, err := s.cfg.Invitation.Credential(name, s.roles())
		return err
	}
	if name == s.cfg.Agent || slices.Contains(s.choice.Names, name) {
		return nil
	}
	if name == s.cfg.Person {
		return message.Conflict.Errorf("%s is the person's name: choose another", name)
	}
	for _, host := range append(Names(), s.host.name) {
		if strings.HasPrefix(name+"-", host+"-") {
			return message.Conflict.Errorf("names such as %s are given to windows as they open: choose another", name)
		}
	}
	cards, err := s.sidecar.Conn.Directory.Cards(ctx, []string{name})
	if _, taken := cards[name]; taken {
		return message.Conflict.Errorf("%s is another agent's name: choose another. To be that agent, your user can resume its conversation, or open a window with MESHMAIL_AGENT=%[1]s", name)
	}
	return err
}

// mayKeep reports whether a window's next conversation takes over a name from the one before. It needs mu.
func (s *Window) mayKeep(name string) bool {
	return s.automatic && s.belongsHere(name) || slices.Contains(s.choice.Names, name)
}

func (s *Window) choiceFile(conversation string) string {
	return conversationFile(s.cfg.Home, s.cfg.Space, conversation) + "-choice"
}

func (s *Window) choiceOf(conversation string) (c choice) {
	data, _ := os.ReadFile(s.choiceFile(conversation))
	if json.Unmarshal(data, &c) != nil || c.Version != choiceVersion {
		return choice{}
	}
	return c
}

// saveChoice needs mu.
func (s *Window) saveChoice() {
	if s.record.Conversation == "" || s.choice.Names == nil && s.choice.Roles == nil {
		return
	}
	s.choice.Version = choiceVersion
	if err := writePrivate(s.choiceFile(s.record.Conversation), marshal(s.choice)); err != nil {
		s.cfg.Log.Warn("this conversation will not get its roles back", "err", err)
	}
}

// recallChoice gives a resumed conversation what it chose, in place of what the one before it did. It needs mu.
func (s *Window) recallChoice(ctx context.Context) {
	before := s.roles()
	s.choice = s.choiceOf(s.record.Conversation)
	if slices.Equal(before, s.roles()) {
		return
	}
	if err := s.sidecar.HoldRoles(ctx, s.roles()); err != nil {
		s.cfg.Log.Warn("this conversation does not get its roles back", "err", err)
		s.choice.Roles = append([]string{}, before...)
	}
}
