package sidecar

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/internal/wake"
)

const reminderVersion = 1

// reminderFile lists what a turn under way has read. Only the name's holder
// writes it, so one that the next holder finds was left by a turn that died.
type reminderFile struct {
	Version int `json:"version"`
	wake.Reminder
}

func reminderPath(cfg Config) string {
	return filepath.Join(cfg.Home.AgentDir(cfg.Space, cfg.Agent), "reminder.json")
}

// KeepReminders keeps the reminder of the turn under way in a file, where it outlives a killed process.
func (s *Sidecar) KeepReminders() {
	s.Waking.Keep(func(r wake.Reminder) {
		var err error
		if r.Count == 0 {
			err = os.Remove(reminderPath(s.cfg))
		} else {
			data, _ := json.Marshal(reminderFile{reminderVersion, r})
			err = WriteQuickly(reminderPath(s.cfg), data)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			s.cfg.Log.Warn("a reminder of this turn's mail would not outlive the process", "err", err)
		}
	})
}

// EndTurn stores a reminder of what the host has read and not finished with. Call it before Close.
func (s *Sidecar) EndTurn() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	s.Waking.Keep(nil) // the file will soon be the next holder's
	s.storeReminder(ctx, s.Waking.Unfinished())
}

// StoreLeftReminder stores the reminder that a killed sidecar left, if there is one and the name is free.
func StoreLeftReminder(ctx context.Context, cfg Config) {
	if readReminder(cfg).Count == 0 {
		return
	}
	if s, err := open(ctx, cfg, true); err == nil { // otherwise it is left to the name's holder
		s.storeReminder(ctx, readReminder(cfg))
		s.Close()
	}
}

// storeReminder makes r a note in the inbox. The file goes only once the broker has that.
func (s *Sidecar) storeReminder(ctx context.Context, r wake.Reminder) {
	if r.Count == 0 || s.Inbox.Open(ctx) != nil {
		return
	}
	if s.Inbox.Note(r.String()); s.Inbox.Save(ctx) == nil {
		_ = os.Remove(reminderPath(s.cfg)) // at worst the reminder is given twice
	}
}

func readReminder(cfg Config) wake.Reminder {
	var file reminderFile
	data, _ := os.ReadFile(reminderPath(cfg))
	if json.Unmarshal(data, &file) != nil || file.Version != reminderVersion {
		return wake.Reminder{}
	}
	// The ids go into a prompt as the sidecar's own words.
	file.IDs = slices.DeleteFunc(file.IDs, func(id string) bool { _, err := message.ParseID(id); return err != nil })
	return file.Reminder
}
