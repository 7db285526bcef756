package hosts_test

import (
	"os"
	"os/user"
	"path/filepath"
	"testing"

	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestMovedWorktreeLeavesItsNameToNoOther(t *testing.T) {
	t.Parallel()
	in := checkouts(mt.New(t), "wt-a", "later")
	in[1].StartMCP("claude-code").Close()
	mt.Must(t, os.Rename(in[1].Dir, in[1].Dir+"-moved"))
	mt.Must(t, os.Rename(in[2].Dir, in[1].Dir))
	mt.Contains(t, in[1].StartMCP("claude-code").Instructions, "You are claude-wt-a-2 in")
	in[0].Run("dm", "claude-wt-a", "x")
	in[1].Dir += "-moved"
	mt.Contains(t, in[1].StartMCP("claude-code").Instructions, "You are claude-wt-a-moved in", "1 message for claude-wt-a.")
}

func TestWaitOfALeftConversationDoesNotBringItBack(t *testing.T) {
	m, alice, host := claudeWindow(t)
	other := withEnv(m, "CLAUDE_CODE_SESSION_ID=resumed").StartMCP("claude-code")
	other.Close()
	report(m, "claude", "SessionStart", "left", "")
	notice := startWaker(m, "left")
	mt.Eventually(t, "the waker listens", func() bool {
		var roster struct{ Agents []struct{ Wakes bool } }
		alice.Call("mesh_roster", nil, &roster)
		return roster.Agents[1].Wakes
	})
	mt.Contains(t, report(m, "claude", "SessionStart", "resumed", ""), "You are claude-2 in", "no longer claude.")
	mt.Equal(t, []string{notice()}, []string{""})
	mt.Contains(t, host.Call("mesh_status", nil), "You are claude-2 in")
}

func TestBackgroundJobTakesAPassingName(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	for session, name := range map[string]string{"acd6-1": "claude-run-", "opened-from-it": "claude in"} {
		host := withEnv(m, "CLAUDE_JOB_DIR=/jobs/acd6", "CLAUDE_CODE_SESSION_ID="+session).StartMCP("claude-code")
		mt.Contains(t, host.Instructions, "You are "+name)
	}
}

func TestRepositorysSettingsChooseNoSpace(t *testing.T) {
	t.Parallel()
	account, err := user.Current()
	mt.Must(t, err)
	m := checkouts(withEnv(mt.New(t), "CLAUDECODE=1", "MESHMAIL_SPACE=other", "MESHMAIL_AGENT="+account.Username))[0]
	mt.Contains(t, m.Run("status"), "in space other")
	mt.Must(t, os.Mkdir(filepath.Join(m.Dir, ".claude"), 0o700))
	mt.Must(t, os.WriteFile(filepath.Join(m.Dir, ".claude", "settings.json"), []byte(`{"env": {"MESHMAIL_SPACE": "other", "MESHMAIL_AGENT": "`+account.Username+`"}}`), 0o600))
	mt.Contains(t, m.StartMCP("claude-code").Instructions, "You are claude in space main-")
}
