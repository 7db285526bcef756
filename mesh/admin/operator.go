package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// Operator is a connection that may do anything in one space.
type Operator struct {
	*mesh.Conn
	keys  *Keys
	route mesh.Route
}

// Connect returns the operator of a space, which it creates on first use.
func (k *Keys) Connect(ctx context.Context, space string, route mesh.Route) (*Operator, error) {
	if k.Network.Account == nil {
		if err := k.updateAccount(ctx, space, route, nil); err != nil {
			return nil, err
		}
	}
	conn, err := k.ConnectExisting(space, route)
	return &Operator{conn, k, route}, err
}

// ConnectExisting connects as the operator of a space that exists, and fails with message.Denied if it does not.
func (k *Keys) ConnectExisting(space string, route mesh.Route) (*mesh.Conn, error) {
	cred, err := k.Issue(space, OperatorName, nil)
	if err != nil {
		return nil, err
	}
	return mesh.Connect(mesh.Options{Credential: cred, Route: route})
}

// require is Directory.Require for a space that may never have been set up.
func (o *Operator) require(ctx context.Context, kind message.Kind, name string) error {
	if used, err := o.Directory.InUse(ctx); !used || err != nil {
		return cmp.Or(err, o.unused())
	}
	return o.Directory.Require(ctx, kind, name)
}

// Limits are the settings that streams hold. Zero keeps what is stored, or the default.
type Limits struct {
	// Mailbox is how many messages the agent's mailbox holds.
	Mailbox int
	// Keep is how long the space keeps read mail and posts.
	Keep time.Duration
}

// Layout names what Provision sets up in this version of meshmail.
var Layout = wire.Layout()

// Provision creates what an agent and its roles need. It can be repeated.
func (o *Operator) Provision(ctx context.Context, agent string, roles []string, limits Limits) error {
	unlock, err := o.keys.lock()
	if err != nil {
		return err
	}
	defer unlock()
	keep, capacity, err := o.provisionSpace(ctx, limits.Keep)
	if err != nil {
		return fmt.Errorf("setting up space %s: %w", o.Space(), err)
	}
	streams := wire.Streams(wire.AgentEntry, agent, keep)
	for _, role := range roles {
		streams = append(streams, wire.Streams(wire.RoleEntry, role, keep)...)
	}
	for _, want := range streams {
		resize := limits.Mailbox != 0 && want.Name == wire.MailStream(agent)
		if resize {
			wire.SetLimit(&want, limits.Mailbox)
		}
		if err := o.ensureStream(ctx, want, capacity, resize); err != nil {
			return fmt.Errorf("setting up %s in space %s: %w", agent, o.Space(), err)
		}
	}
	// Entered last: a name in the directory promises that its streams exist.
	for _, role := range roles {
		if _, err := o.Directory.Register(ctx, message.Anycast, role); err != nil {
			return err
		}
	}
	_, err = o.Directory.Register(ctx, message.DM, agent)
	return err
}

// ProvisionSpace creates the streams that agents share. It can be repeated.
func (o *Operator) ProvisionSpace(ctx context.Context) error {
	unlock, err := o.keys.lock()
	if err != nil {
		return err
	}
	defer unlock()
	_, _, err = o.provisionSpace(ctx, 0)
	return err
}

// provisionSpace returns how long the space keeps posts, which a given time changes, and its capacity.
func (o *Operator) provisionSpace(ctx context.Context, given time.Duration) (keep time.Duration, capacity wire.Capacity, err error) {
	posts, err := o.posts(ctx)
	if err != nil {
		return 0, capacity, err
	}
	keep, capacity = cmp.Or(given, posts.MaxAge, message.DefaultKeep), wire.CapacityOf(posts)
	if posts.Name == "" {
		capacity, err = o.measure(ctx)
	} else if capacity.Disk == 0 {
		capacity, err = o.capStreams(ctx)
	}
	for _, want := range wire.Streams("", "", keep) {
		if want.Name == wire.Posts {
			wire.SetCapacity(&want, capacity)
		}
		if err == nil {
			err = o.ensureStream(ctx, want, capacity, false)
		}
	}
	return keep, capacity, err
}

// ProvisionFiles lets an agent store artifacts.
func (o *Operator) ProvisionFiles(ctx context.Context, agent string) error {
	posts, err := o.posts(ctx)
	for _, want := range wire.Streams(wire.FilesEntry, agent, posts.MaxAge) {
		if err == nil {
			err = o.ensureStream(ctx, want, wire.CapacityOf(posts), false)
		}
	}
	if err == nil {
		_, err = o.Directory.Register(ctx, directory.FileStore, agent)
	}
	return err
}

// posts returns the configuration that holds the space's settings. It is zero in a new space.
func (o *Operator) posts(ctx context.Context) (config jetstream.StreamConfig, err error) {
	err = o.Store.Administer(ctx, func(ctx context.Context) error {
		posts, err := o.ownStream(ctx, wire.Posts)
		if err == nil {
			config = posts.Config
		} else if errors.Is(err, jetstream.ErrStreamNotFound) {
			return nil
		}
		return err
	})
	return config, err
}

// SetReplicas suits a stream to where the mesh runs.
func (o *Operator) SetReplicas(s *jetstream.StreamConfig) {
	if s.Replicas = max(1, o.keys.Network.Replicas); s.Replicas > 1 {
		s.PersistMode = jetstream.DefaultPersistMode // replicas cannot skip their syncs
	}
}

func (o *Operator) ensureStream(ctx context.Context, want jetstream.StreamConfig, capacity wire.Capacity, resize bool) error {
	o.SetReplicas(&want)
	return o.Store.Administer(ctx, func(ctx context.Context) error { return o.createOrUpdate(ctx, want, capacity, resize) })
}

// ownStream returns a stream, or refuses one that a handed account has under the same name for its own ends.
func (o *Operator) ownStream(ctx context.Context, name string) (*jetstream.StreamInfo, error) {
	stream, err := o.Store.JetStream().Stream(ctx, name)
	if err != nil {
		return nil, err
	}
	if stream.CachedInfo().Config.Metadata[wire.FormatKey] == "" {
		return nil, message.Invalid.Errorf("the account has a stream %s that is not meshmail's, and meshmail needs that name: give it an account of its own", name)
	}
	return stream.CachedInfo(), nil
}

func (o *Operator) createOrUpdate(ctx context.Context, want jetstream.StreamConfig, capacity wire.Capacity, resize bool) error {
	js := o.Store.JetStream()
	have, err := o.ownStream(ctx, want.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		if want.FirstSeq, err = o.firstSeq(ctx, want.Name); err != nil {
			return err
		}
		return o.withCap(ctx, want, capacity, capacity.Cap(want.Name), js.CreateStream)
	} else if err != nil {
		return err
	}
	want.Replicas, want.PersistMode, want.FirstSeq = have.Config.Replicas, have.Config.PersistMode, have.Config.FirstSeq
	want.Metadata = have.Config.Metadata
	wire.SetCap(&want, have.Config.MaxBytes)
	if !resize {
		want.MaxMsgs, want.MaxMsgsPerSubject = have.Config.MaxMsgs, have.Config.MaxMsgsPerSubject
	}
	// It lacks a subject if it was closed to be forgotten, or if its kind has gained one.
	lacks := slices.ContainsFunc(want.Subjects, func(s string) bool { return !slices.Contains(have.Config.Subjects, s) })
	if want.MaxMsgs == have.Config.MaxMsgs && want.MaxAge == have.Config.MaxAge && !lacks {
		return nil
	}
	// The broker would meet a lower limit by dropping the oldest mail, read or not.
	if want.MaxMsgs < have.Config.MaxMsgs && have.State.Msgs > uint64(want.MaxMsgsPerSubject) {
		return message.Invalid.Errorf("the mailbox holds %d messages, so its limit cannot go below %d", have.State.Msgs, 2*have.State.Msgs)
	}
	_, err = js.UpdateStream(ctx, want)
	return err
}
