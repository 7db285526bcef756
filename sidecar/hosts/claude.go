package hosts

import "path/filepath"

func (s *Setup) claudeSettings() string {
	return filepath.Join(s.dir("CLAUDE_CONFIG_DIR", ".claude"), "settings.json")
}

func (s *Setup) claude() error {
	// Claude Code's add refuses a name that it has.
	err := s.run(true, "claude", "mcp", "remove", "--scope", "user", serverName)
	if err == nil && s.Connect {
		err = s.run(false, append([]string{"claude", "mcp", "add", "--scope", "user", serverName, "--"}, s.server()...)...)
	}
	if err != nil {
		return err
	}
	defer s.advise("Start Claude Code again to use it.")
	return s.editJSON(s.claudeSettings(), func(doc *settings) {
		const rule = "mcp__" + serverName
		doc.element([]string{"permissions", "allow"}, matching(`^"`+rule+`"$`), rule)
		s.setHooks(doc, "claude", 5,
			hook{event: "SessionStart"}, hook{event: "UserPromptSubmit"}, hook{event: "PostToolUse"}, hook{event: "PermissionRequest"},
			hook{event: "Notification"}, hook{event: "Stop"}, hook{event: "StopFailure"},
			hook{"SessionStart", true}, hook{"UserPromptSubmit", true}, hook{"Stop", true})
	})
}
