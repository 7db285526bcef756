package message

import (
	"time"
	"unicode/utf8"
)

// Limits that hold on every interface.
const (
	MaxName     = 64
	MaxText     = 256 << 10
	MaxMentions = 64

	MaxArtifact     = 64 << 20
	MaxArtifactName = 200
	MaxAttachments  = 16
	// ArtifactQuota is how many bytes of artifacts one agent may keep.
	ArtifactQuota = 2 << 30

	// MaxTries is how often a request is taken before it becomes a dead letter.
	MaxTries = 5

	MinBudget     = 2000
	DefaultBudget = 32000
	MaxBudget     = 4 << 20

	DefaultExpiry = 24 * time.Hour
	MaxExpiry     = 7 * 24 * time.Hour
	// KeyWindow is how long a repeated key returns the first id.
	KeyWindow = time.Hour

	// MaxMailboxBytes caps a mailbox or a role's queue, and MaxPostBytes a space's posts. A small disk lowers both.
	MaxMailboxBytes = 512 << 20
	MaxPostBytes    = 1 << 30

	DefaultMailbox = 200_000
	DefaultKeep    = 30 * 24 * time.Hour
)

// CheckText refuses a text that no message may carry.
func CheckText(text string) error {
	switch {
	case text == "":
		return Invalid.Errorf("the text is empty")
	case len(text) > MaxText:
		return TooLarge.Errorf("the text is over the limit of %d KiB (%d bytes) for one message", MaxText>>10, MaxText)
	case !utf8.ValidString(text):
		return Invalid.Errorf("the text is not valid UTF-8")
	}
	return nil
}
