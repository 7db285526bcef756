package sidecar

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// Users have such files on their disks, so these bytes never change.
func TestGoldenReminderOpens(t *testing.T) {
	const stored = `{"version":1,"count":7,"ids":["1ns3aq0f1yrdh"]}`
	cfg := Config{Home: Home(t.TempDir()), Space: "test", Agent: "bob"}
	dir := cfg.Home.Path("spaces", "test", "bob")
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, "reminder.json"), []byte(stored), 0o600)); err != nil {
		t.Fatal(err)
	}
	if r := readReminder(cfg); r.Count != 7 || !slices.Equal(r.IDs, []string{"1ns3aq0f1yrdh"}) {
		t.Fatalf("it opens as %+v", r)
	}
}
