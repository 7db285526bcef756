package wire

// Permissions returns all that an agent may publish and subscribe to. Unless posts is nil, it may post only in those channels.
func Permissions(agent string, roles, posts []string) (publish, subscribe []string) {
	mailbox, files := MailStream(agent), FileStream(agent)
	publish = []string{
		// As itself, to anyone.
		Mail("*", agent), Ask("*", agent),
		Withdrawal("*", "*", agent), Receipt("*", agent), Hold("*.*.*", agent), Entry(ChannelEntry, "*"),
		Nudge("*"), Here("*"), Ping("*"), Pong("*", "*", "*"),
		// Its own records.
		Entry(AgentEntry, agent), Position(agent), Copy(agent, "*"), Key(agent, "*"), Due(agent),
		Answer(agent, "*", "*", agent),
		DirectGet(mailbox), Info(mailbox), Purge(mailbox), Delete(mailbox),
		DirectGet(LogStream(agent)), Info(LogStream(agent)), LeaderGet(LogStream(agent)), LeaderGet(mailbox),
		DirectGet(Positions) + "." + Position(agent),
		Piece(agent, "*", "*"), Packed(agent, "*"), Putting(agent, "*"), DirectGet(files), Info(files), Purge(files),
		// Reading what is shared.
		DirectGet("*") + "." + Piece("*", "*", "*"),
		DirectGet(Posts), Info(Posts), LeaderGet(Posts), DirectGet(Claims), DirectGet(Directory), LeaderGet(Directory),
	}
	subscribe = []string{
		Replies(agent) + ".>", Here(agent), Ping(agent), Putting(agent, "*"),
		Live(Mailbox(agent)), Live(Post("*", "*")), Live(Mention(agent, "*", "*")),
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
