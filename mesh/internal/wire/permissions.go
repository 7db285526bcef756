package wire

// Permissions returns all that an agent may publish and subscribe to. Unless posts is nil, it may post only in those channels.
// The list is sent at every connect and cannot change in an invitation, so put new state under [Shared] and its like.
func Permissions(agent string, roles, posts []string) (publish, subscribe []string) {
	mailbox, log, files := MailStream(agent), LogStream(agent), FileStream(agent)
	publish = []string{
		// As itself, to anyone.
		Mail("*", agent), Ask("*", agent),
		Withdrawal("*", "*", agent), Receipt("*", agent), Hold("*.*.*", agent), Entry(ChannelEntry, "*"),
		untrusted, Pong("*", "*", "*"),
		Shared("*", "*", agent), Addressed("*", "*", "*", agent), Signal("*", "*", agent),
		// Its own records.
		Entry(AgentEntry, agent), Position(agent), Copy(agent, "*"), Key(agent, "*"), Due(agent),
		Answer(agent, "*", "*", agent), Own("*", "*", agent),
		DirectGet(mailbox), Info(mailbox), Purge(mailbox), getOrDelete(mailbox),
		DirectGet(log), Info(log), getOrDelete(log),
		DirectGet(Positions) + "." + Position(agent),
		Piece(agent, "*", "*"), Packed(agent, "*"), Putting(agent, "*"), DirectGet(files), Info(files), Purge(files), getOrDelete(files),
		// Reading what is shared.
		DirectGet("*") + "." + Piece("*", "*", "*"),
		DirectGet(Posts), Info(Posts), LeaderGet(Posts), DirectGet(Claims), DirectGet(Directory), Info(Directory), LeaderGet(Directory),
	}
	subscribe = []string{
		Replies(agent) + ".>", Here(agent), Ping(agent), Putting(agent, "*"),
		Live(Mailbox(agent)), Live(Post("*", "*")), Live(Mention(agent, "*", "*")),
		Live(Shared("*", "*", "*")), Live(Addressed(agent, "*", "*", "*")), Signal(agent, "*", "*"), Signal(Everyone, "*", "*"),
	}
	if posts == nil {
		posts = []string{"*"}
	}
	for _, channel := range posts {
		publish = append(publish, Post(channel, agent), Mention("*", channel, agent))
	}
	for _, role := range roles {
		queue := RoleStream(role)
		publish = append(publish,
			Claim(role, "*", agent), Answer("*", role, "*", agent), DeadLetter(role, agent),
			DirectGet(queue), Info(queue), Delete(queue))
		subscribe = append(subscribe, Live(Ask(role, "*")), Nudge(role))
	}
	return publish, subscribe
}

// untrusted matches every Nudge, Here and Ping.
const untrusted = "MM.*.*"

// getOrDelete matches a stream's LeaderGet and Delete, and no other call.
func getOrDelete(stream string) string { return "$JS.API.STREAM.MSG.*." + stream }
