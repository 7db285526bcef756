package hosts

import "path/filepath"

var geminiHost = descriptor{
	plan:    (*Setup).gemini,
	servers: func(s *Setup) []setting { return []setting{{s.geminiSettings(), "mcpServers." + serverName}} },
	advice:  "Start Gemini CLI again to use it. It hears of mail during a turn; nothing can wake it when idle.",
}

var geminiJSON = dialect{comments: true}

func (s *Setup) geminiSettings() string {
	return filepath.Join(s.dir("GEMINI_CLI_HOME"), ".gemini", "settings.json")
}

func (s *Setup) gemini() error {
	return s.editJSON(s.geminiSettings(), geminiJSON, func(doc *settings) {
		doc.server("mcpServers", object{"command": s.Program, "args": s.server()[1:], "trust": true})
		const milliseconds = 5000
		s.setHooks(doc, "gemini", milliseconds, hook{event: "SessionStart"}, hook{event: "BeforeAgent"},
			hook{event: "AfterTool"}, hook{event: "Notification"}, hook{event: "AfterAgent"})
	})
}
