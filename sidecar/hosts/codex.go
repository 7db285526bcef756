package hosts

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/meshmail/meshmail/sidecar/protocol"
)

func (s *Setup) codexFile(name string) string {
	return filepath.Join(s.dir("CODEX_HOME", ".codex"), name)
}

// Codex asks no approval for tools with meshmail's annotations.
func (s *Setup) codex() error {
	argv := []string{"codex", "mcp", "remove", serverName}
	if s.Connect {
		argv = []string{"codex", "mcp", "add", serverName}
		// The sidecar wakes Codex by running it, and Codex passes few variables on.
		if home := os.Getenv("CODEX_HOME"); home != "" {
			argv = append(argv, "--env", "CODEX_HOME="+home)
		}
		argv = slices.Concat(argv, []string{"--"}, s.server())
	}
	if err := s.run(!s.Connect, argv...); err != nil {
		return err
	}
	defer s.advise("Start Codex again, and trust the new hooks when it asks. It can be woken from its first prompt on.")
	return s.editJSON(s.codexFile("hooks.json"), func(doc *settings) {
		s.setHooks(doc, "codex", 5, hook{event: "SessionStart"}, hook{event: "UserPromptSubmit"},
			hook{event: "PostToolUse"}, hook{event: "PermissionRequest"}, hook{event: "Stop"})
	})
}

// wakeCodex queues each notice on the seat's thread, since no hook of Codex can start a turn.
func (s *Seat) wakeCodex() {
	for s.life.Err() == nil {
		waking := s.waking()
		text := waking.Wait(s.life)
		if text == "" {
			continue
		}
		s.mu.Lock()
		thread := s.window.Conversation
		s.mu.Unlock()
		ctx, cancel := context.WithTimeout(s.life, 30*time.Second)
		cmd := exec.CommandContext(ctx, "codex", "queue", "--thread="+thread, "--message="+text)
		cmd.WaitDelay = time.Second
		out, err := cmd.CombinedOutput()
		cancel()
		if err != nil && s.life.Err() == nil {
			s.cfg.Log.Warn("Codex was not woken", "err", err, "output", string(out))
			waking.Event(s.life, protocol.Event{Event: protocol.Failed})
			// Meanwhile nobody waits, so the roster says that nothing will wake it.
			select {
			case <-time.After(30 * time.Second):
			case <-s.life.Done():
			}
		}
	}
}
