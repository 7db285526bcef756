package meshtools

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/inbox"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/tools"
)

type joinArgs struct {
	Channel string `json:"channel"`
	Mode    string `json:"mode,omitempty" enum:"normal,quiet,muted" jsonschema:"quiet: only mentions wake you; muted: history only"`
	Replay  *int   `json:"replay,omitempty" min:"0" max:"1000000" jsonschema:"earlier posts for a new member; default 20"`
}

func (s Session) join(ctx context.Context, args joinArgs) (tools.Result, error) {
	name, err := message.ParseName("channel", args.Channel)
	if err != nil {
		return tools.Result{}, err
	}
	replay := inbox.DefaultReplay
	if args.Replay != nil {
		replay = *args.Replay
	}
	j, err := s.Inbox.Join(ctx, name, args.Mode, replay)
	verb := "Joined"
	switch {
	case j.Already:
		verb = "You are a member of"
	case j.Created:
		verb = "Created and joined"
	}
	return tools.Result{Text: fmt.Sprintf("%s #%s, in mode %s.", verb, name, j.Mode), Data: j}, err
}

type leaveArgs struct {
	Channel string `json:"channel"`
}

func (s Session) leave(ctx context.Context, args leaveArgs) (tools.Result, error) {
	name, err := message.ParseName("channel", args.Channel)
	if err != nil {
		return tools.Result{}, err
	}
	left, err := s.Inbox.Leave(ctx, name)
	text := "Left #" + name + "."
	if !left {
		text = "You were not a member of #" + name + "."
	}
	return tools.Result{Text: text, Data: map[string]any{"channel": name, "left": left}}, err
}

type channelData struct {
	Name    string   `json:"name"`
	Members []string `json:"members"`
	Joined  bool     `json:"joined"`
	Mode    string   `json:"mode,omitempty"`
	Unread  int      `json:"unread"`
}

func (s Session) channels(ctx context.Context, _ struct{}) (tools.Result, error) {
	names, err := s.Conn.Directory.ChannelNames(ctx)
	if err != nil {
		return tools.Result{}, err
	}
	cards, err := s.Conn.Directory.Cards(ctx, nil)
	if err != nil {
		return tools.Result{}, err
	}
	state, err := s.Inbox.State(ctx)
	members := map[string][]string{}
	for _, agent := range slices.Sorted(maps.Keys(cards)) {
		for name := range cards[agent].Channels {
			members[name] = append(members[name], agent)
		}
	}
	list := make([]channelData, len(names))
	var mine, others []string
	for i, name := range names {
		m, joined := s.Conn.Directory.Card().Channels[name]
		list[i] = channelData{name, append([]string{}, members[name]...), joined, m.Mode, state.Channels[name]}
		if who := someOf(members[name]); joined {
			mine = append(mine, fmt.Sprintf("#%s (%s, %d unread): %s", name, m.Mode, list[i].Unread, who))
		} else {
			others = append(others, fmt.Sprintf("#%s (not joined): %s", name, who))
		}
	}
	heading := fmt.Sprintf("%s in space %s.", framing.Plural(len(names), "channel"), s.Conn.Space())
	return tools.Result{Text: framing.List(heading, append(mine, others...), s.Budget), Data: map[string]any{"channels": list}}, err
}

// someOf keeps one crowded row from filling an answer.
func someOf(names []string) string {
	const most = 12
	switch {
	case len(names) == 0:
		return "nobody"
	case len(names) > most:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
