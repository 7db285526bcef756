package wire

// Schema is a kind of stored record, with the newest version of it that this release reads and writes.
// Raising one makes that kind unreadable to older releases, so first see whether an added field will do: see [Record].
type Schema struct {
	Name    string
	Version int
}

// The kinds of record on the broker.
var (
	EnvelopeSchema   = Schema{"envelope", 1}
	PointerSchema    = Schema{"mention", 1}
	CopySchema       = Schema{"copy", 1}
	KeySchema        = Schema{"key", 1}
	ReceiptSchema    = Schema{"receipt", 1}
	DeadlineSchema   = Schema{"deadline", 1}
	ClaimSchema      = Schema{"claim", 1}
	OverRunsSchema   = Schema{"ended requests", 1}
	DeadLetterSchema = Schema{"dead letter", 1}
	CardSchema       = Schema{"card", 1}
	PositionSchema   = Schema{"position", 1}
	PieceSchema      = Schema{"piece", 1}
	HoldSchema       = Schema{"hold", 1}
	PackedSchema     = Schema{"packed", 1}
	// PulseSchema is not stored, but passes between sidecars of different releases.
	PulseSchema = Schema{"pulse", 1}
)

// The versions of what is not a record.
const (
	// StreamVersion is that of the streams' names and subjects.
	StreamVersion     = 1
	BackupVersion     = 1
	InvitationVersion = 1
	NetworkVersion    = 1
)
