package hosts_test

import (
	"encoding/json"
	"os"
	"regexp"
	"testing"

	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestHostLockfileWorksWithAnyRegistryAndPlatform(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("hosttest/package-lock.json")
	mt.Must(t, err)
	if url := regexp.MustCompile(`.*(://|"resolved").*`).Find(text); url != nil {
		t.Errorf("the lockfile has a URL, which make lock-hosts leaves out: %s", url)
	}
	var lock struct {
		Packages map[string]struct{ Version, Integrity string }
	}
	mt.Must(t, json.Unmarshal(text, &lock))
	for path, p := range lock.Packages {
		if p.Version != "" && p.Integrity == "" {
			t.Errorf("%s has no hash", path)
		}
	}
	for _, host := range []string{"@anthropic-ai/claude-code", "@openai/codex"} {
		for _, platform := range []string{"linux-x64", "linux-arm64", "darwin-x64", "darwin-arm64"} {
			if lock.Packages["node_modules/"+host+"-"+platform].Integrity == "" {
				t.Errorf("%s is not locked for %s", host, platform)
			}
		}
	}
}
