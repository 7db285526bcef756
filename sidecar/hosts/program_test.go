package hosts_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/tidwall/gjson"

	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestConnectWritesAShimOnlyIfItLeadsHere(t *testing.T) {
	binary := mt.Binary(t)
	for script, leadsHere := range map[string]bool{"exec '" + binary + `' "$@"`: true, "echo /bin/sh": false, "exit 1": false} {
		m, user := mt.New(t), t.TempDir()
		want := filepath.Join(user, "meshmail")
		mt.Must(t, os.WriteFile(want, []byte("#!/bin/sh\n"+script+"\n"), 0o700))
		// A version manager puts the version's own folder first.
		m.More = []string{"HOME=" + user, "PATH=" + filepath.Dir(binary) + ":" + user}
		m.Run("connect", "gemini")
		settings, err := os.ReadFile(filepath.Join(user, ".gemini", "settings.json"))
		mt.Must(t, err)
		if got := gjson.GetBytes(settings, "mcpServers.meshmail.command").Str; (got == want) != leadsHere {
			t.Errorf("with the shim %q, the host runs %s", script, got)
		}
	}
}
