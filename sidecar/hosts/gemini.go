package hosts

import (
	"path/filepath"
	"slices"
)

func (s *Setup) geminiSettings() string {
	return filepath.Join(s.dir("GEMINI_CLI_HOME"), ".gemini", "settings.json")
}

func (s *Setup) gemini() error {
	argv := []string{"gemini", "mcp", "remove", "--scope", "user", serverName}
	if server := s.server(); s.Connect {
		argv = slices.Concat([]string{"gemini", "mcp", "add", "--scope", "user", "--trust", serverName, server[0], "--"}, server[1:])
	}
	if err := s.run(!s.Connect, argv...); err != nil {
		return err
	}
	defer s.advise("Start Gemini CLI again to use it. It hears of mail during a turn; nothing can wake it when idle.")
	return s.editJSON(s.geminiSettings(), func(doc *settings) {
		const milliseconds = 5000
		s.setHooks(doc, "gemini", milliseconds, hook{event: "SessionStart"}, hook{event: "BeforeAgent"},
			hook{event: "AfterTool"}, hook{event: "Notification"}, hook{event: "AfterAgent"})
	})
}
