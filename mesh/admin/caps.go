package admin

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh/internal/wire"
)

// SetCaps gives every stream of the space its cap in bytes, and removes nothing.
func (o *Operator) SetCaps(ctx context.Context) error {
	unlock, err := o.keys.lock()
	if err != nil {
		return err
	}
	defer unlock()
	_, err = o.capStreams(ctx)
	return err
}

// capStreams measures the space's capacity, and caps its streams to suit it.
func (o *Operator) capStreams(ctx context.Context) (wire.Capacity, error) {
	capacity, err := o.measure(ctx)
	if err != nil {
		return capacity, err
	}
	streams, err := o.Store.Streams(ctx, "")
	if err != nil {
		return capacity, err
	}
	// In case the budget runs out, the shared streams go first, then what others can send to.
	rank := func(s *jetstream.StreamInfo) int {
		return slices.Index([]bool{slices.Contains(sharedStreams, s.Config.Name), wire.GivesIDs(s.Config.Name), true}, true)
	}
	slices.SortStableFunc(streams, func(a, b *jetstream.StreamInfo) int { return cmp.Compare(rank(a), rank(b)) })
	for _, s := range streams {
		if capFor(s, capacity) == s.Config.MaxBytes {
			continue
		}
		if err := o.update(ctx, s.Config.Name, func(ctx context.Context, now *jetstream.StreamInfo) error {
			return o.withCap(ctx, now.Config, capacity, capFor(now, capacity), o.Store.JetStream().UpdateStream)
		}); err != nil {
			return capacity, err
		}
	}
	// Recorded last, so that the next process takes up what an interrupted one left.
	return capacity, o.update(ctx, wire.Posts, func(ctx context.Context, posts *jetstream.StreamInfo) error {
		wire.SetCapacity(&posts.Config, capacity)
		_, err := o.Store.JetStream().UpdateStream(ctx, posts.Config)
		return err
	})
}

// update calls write with a stream as it is now.
func (o *Operator) update(ctx context.Context, stream string, write func(context.Context, *jetstream.StreamInfo) error) error {
	return o.Store.Administer(ctx, func(ctx context.Context) error {
		now, err := o.ownStream(ctx, stream)
		if err != nil {
			return err
		}
		return write(ctx, now)
	})
}

// capFor returns the cap for a stream that exists. The broker would meet a cap by dropping
// the oldest messages, read or not, so a new one stays well above what the stream holds.
func capFor(s *jetstream.StreamInfo, capacity wire.Capacity) int64 {
	usual, held := capacity.Cap(s.Config.Name), int64(s.State.Bytes)
	switch {
	case usual > 0 && held <= usual/2:
		return usual
	case usual > 0 && s.Config.MaxBytes < usual:
		return held + usual/2
	}
	return s.Config.MaxBytes
}

// withCap writes a stream's configuration with a new cap, or as it is if the broker cannot reserve that much.
func (o *Operator) withCap(ctx context.Context, s jetstream.StreamConfig, capacity wire.Capacity, bytes int64,
	write func(context.Context, jetstream.StreamConfig) (jetstream.Stream, error),
) error {
	affordable := true
	if more := bytes - max(0, s.MaxBytes); capacity.Budget > 0 && more > 0 {
		reserved, err := o.reserved(ctx)
		if err != nil {
			return err
		}
		affordable = reserved+more <= capacity.Budget
	}
	if capped := s; affordable {
		wire.SetCap(&capped, bytes)
		if _, err := write(ctx, capped); !cannotReserve(err) {
			return err
		}
	}
	_, err := write(ctx, s)
	return err
}

// reserved returns the sum of the caps in the space's account.
func (o *Operator) reserved(ctx context.Context) (int64, error) {
	account, err := o.Store.JetStream().AccountInfo(ctx)
	if err != nil {
		return 0, err
	}
	var tiered uint64
	for _, tier := range account.Tiers {
		tiered += tier.ReservedStore
	}
	return int64(max(account.ReservedStore, tiered)), nil
}

const (
	// ample is a limit under which the caps of thousands of agents fit.
	ample = 16 << 40
	// probeStream exists only while a capacity is measured.
	probeStream = "MESHMAIL_PROBE"
)

// measure finds the space's capacity. It needs the keys' lock.
func (o *Operator) measure(ctx context.Context) (c wire.Capacity, err error) {
	c = wire.Capacity{Disk: ample, Measured: o.Now(), Server: o.Store.JetStream().Conn().ConnectedServerId()}
	err = o.Store.Administer(ctx, func(ctx context.Context) error {
		free, err := o.reservable(ctx)
		if err != nil || free == ample {
			return err
		}
		reserved, err := o.reserved(ctx)
		c.Disk = free + reserved
		c.Budget = c.Disk / 2
		return err
	})
	if size, _, known := o.disk(); known {
		c.Disk = min(c.Disk, size)
	}
	return c, err
}

// reservable returns, within a factor of two, the largest cap that the broker would grant.
// A server does not tell an account its limit, so this asks for ever smaller ones.
func (o *Operator) reservable(ctx context.Context) (int64, error) {
	js := o.Store.JetStream()
	probe := jetstream.StreamConfig{Name: probeStream, MaxBytes: ample}
	o.SetReplicas(&probe)
	if !o.Clustered() {
		// A lone server checks the cap before it refuses this, so the first start pays for no write.
		probe.Subjects = []string{"no..subject"}
	} else if err := js.DeleteStream(ctx, probeStream); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return 0, err // a process that was killed may have left one
	}
	for ; probe.MaxBytes > 1<<20; probe.MaxBytes /= 2 {
		_, err := js.CreateStream(ctx, probe)
		switch api, refused := errors.AsType[*jetstream.APIError](err); {
		case err == nil:
			return probe.MaxBytes, js.DeleteStream(ctx, probeStream)
		case refused && api.ErrorCode == errInvalidConfig:
			return probe.MaxBytes, nil
		case !cannotReserve(err):
			return 0, err
		}
	}
	return probe.MaxBytes, nil
}

// JetStream's codes for a cap that is over a limit of the server, the cluster or the account.
const (
	errNoPeers         jetstream.ErrorCode = 10005
	errStorageExceeded jetstream.ErrorCode = 10047
	errCapTooHigh      jetstream.ErrorCode = 10122
)

const errInvalidConfig jetstream.ErrorCode = 10052

func cannotReserve(err error) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && (api.ErrorCode == errStorageExceeded || api.ErrorCode == errCapTooHigh ||
		api.ErrorCode == errNoPeers && strings.Contains(api.Description, "insufficient storage"))
}

// disk returns the size of the broker's disk and the room on it, which are known if the broker is this home's.
func (o *Operator) disk() (size, free int64, known bool) {
	var fs syscall.Statfs_t
	if o.keys.Network.Elsewhere() || syscall.Statfs(o.keys.dir, &fs) != nil || fs.Blocks == 0 {
		return 0, 0, false
	}
	return int64(fs.Blocks * uint64(fs.Bsize)), int64(fs.Bavail * uint64(fs.Bsize)), true
}
