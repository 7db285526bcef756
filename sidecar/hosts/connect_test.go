package hosts_test

import (
	"os"
	"path/filepath"
	"testing"

	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestConnectNamesItsFlagsAndWhatIsStillInTheWay(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	m := withEnv(mt.New(t), "HOME="+dir, "CLAUDE_CONFIG_DIR="+dir, "MESHMAIL_AGENT=nightly")
	mt.Must(t, os.WriteFile(filepath.Join(dir, "settings.json"), []byte(`{"disableAllHooks": true}`), 0o600))
	mt.Contains(t, m.Run("connect", "claude", "--dry-run"), `+ permissions.allow: ["mcp__meshmail"]`)
	mt.Contains(t, m.Run("connect", "claude"), "--as=nightly", "But disableAllHooks is set")
	lacks(t, m.Run("connect", "codex"), "But")
}
