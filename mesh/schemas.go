package mesh

import "github.com/meshmail/meshmail/mesh/internal/wire"

// Schema implements wire.Record.
func (Card) Schema() wire.Schema { return wire.CardSchema }

// Schema implements wire.Record.
func (Deadline) Schema() wire.Schema { return wire.DeadlineSchema }

// Schema implements wire.Record.
func (PackedRecord) Schema() wire.Schema { return wire.PackedSchema }

// Schema implements wire.Record.
func (Position) Schema() wire.Schema { return wire.PositionSchema }

// Schema implements wire.Record.
func (Pulse) Schema() wire.Schema { return wire.PulseSchema }

func (deadLetter) Schema() wire.Schema  { return wire.DeadLetterSchema }
func (holdNote) Schema() wire.Schema    { return wire.HoldSchema }
func (keyUse) Schema() wire.Schema      { return wire.KeySchema }
func (logCopy) Schema() wire.Schema     { return wire.CopySchema }
func (receiptNote) Schema() wire.Schema { return wire.ReceiptSchema }
func (word) Schema() wire.Schema        { return wire.ClaimSchema }
