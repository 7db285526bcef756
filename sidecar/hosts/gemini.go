package hosts

import (
	"path/filepath"
	"regexp"
	"slices"

	"github.com/meshmail/meshmail/sidecar/protocol"
)

func init() {
	register(descriptor{
		name:    "gemini",
		plan:    (*Setup).gemini,
		servers: func(s *Setup) []setting { return []setting{{s.geminiSettings(), "mcpServers." + serverName}} },
		inspect: inspectGemini,
		advice:  "Start Gemini CLI again to use it. It hears of mail during a turn; nothing can wake it when idle.",

		commandLine: &commandLine{commands: []string{"mcp"}, flags: []string{"-p", "--prompt"}, valued: []string{"-i", "--prompt-interactive", "-m", "--model"}},
		// Piped input is its one prompt, unless an editor drives it that way.
		headless: func(args []string) bool {
			return args != nil && inputIsRedirected(hostProcess()) && !slices.Contains(args, "--acp") && !slices.Contains(args, "--experimental-acp")
		},
		shellMarks: []string{"GEMINI_CLI"},
		subagents: &subagentHooks{beforeTool: "BeforeTool", delegateTool: geminiDelegates, refusal: func(reason string) object {
			return object{"decision": "deny", "reason": reason}
		}},

		events: map[string]string{
			"BeforeAgent": protocol.Prompted, "AfterTool": protocol.UsedTool, "ToolPermission": protocol.Waiting, "AfterAgent": protocol.Stopping,
		},
		stopsRepeats: true,
	})
}

// geminiDelegates is the tool that runs a subagent.
const geminiDelegates = "invoke_agent"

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
		doc.hookGroup([]string{"hooks", "BeforeTool"}, matching(s.hookPattern("gemini")),
			object{"matcher": geminiDelegates + "|mcp_" + serverName + "_.*", "hooks": []object{s.hookEntry("gemini", milliseconds)}})
	})
}

func inspectGemini(in *Inspection, dir string) {
	user := in.Setup.geminiSettings()
	files := []string{user, filepath.Join(dir, ".gemini", "settings.json")}
	in.turnedOff(files, "hooksConfig.enabled", noHooks)
	inspectGeminiSandbox(in, files, dir)
	in.turnedOff([]string{filepath.Join(filepath.Dir(user), "mcp-server-enablement.json")}, serverName+".enabled", noTools)
	// These lists count from every file.
	ours := regexp.MustCompile(in.Setup.hookPattern("gemini"))
	for _, file := range files {
		all, _ := lookUp(file, "@this")
		if ours.MatchString(all.Get("hooksConfig.disabled").Raw) {
			in.obstacle(file, "hooksConfig.disabled has meshmail's hook, so %s: take that out", noHooks)
		}
		if allowed := all.Get("mcp.allowed"); lists(all.Get("mcp.excluded"), serverName) || len(allowed.Array()) > 0 && !lists(allowed, serverName) {
			in.obstacle(file, "mcp.excluded or mcp.allowed leaves meshmail out, so %s", noTools)
		}
	}
}
