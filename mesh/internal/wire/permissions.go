package wire

// Permissions returns all that an agent may publish and subscribe to. Unless posts is nil, it may post only in those channels.
// The list is sent at every connect and cannot change in an invitation, so put new state under [Shared] and its like.
func Permissions(agent string, roles, posts []string) (publish, subscribe []string) {
	// These are not tied to one stream: requests to any role, signals, and the four families.
	publish = []string{
		Ask("*", agent), untrusted, Pong("*", "*", "*"),
		Shared("*", "*", agent), Addressed("*", "*", "*", agent), Signal("*", "*", agent), Own("*", "*", agent),
	}
	subscribe = []string{
		Replies(agent) + ".>", Here(agent), Ping(agent),
		Live(Shared("*", "*", "*")), Live(Addressed(agent, "*", "*", "*")), Signal(agent, "*", "*"), Signal(Everyone, "*", "*"),
	}
	if posts == nil {
		posts = []string{"*"}
	}
	for _, channel := range posts {
		publish = append(publish, Post(channel, agent), Mention("*", channel, agent))
	}
	for _, kind := range Kinds {
		owners := []string{agent}
		switch kind.Entry {
		case "":
			owners = []string{""}
		case RoleEntry:
			owners = roles
		}
		for _, owner := range owners {
			p, s := kind.allow(kind.Name+owner, owner, agent)
			publish, subscribe = append(publish, p...), append(subscribe, s...)
		}
	}
	return publish, subscribe
}

// untrusted matches every Nudge, Here and Ping.
const untrusted = "MM.*.*"

// getOrDelete matches a stream's LeaderGet and Delete, and no other call.
func getOrDelete(stream string) string { return "$JS.API.STREAM.MSG.*." + stream }
