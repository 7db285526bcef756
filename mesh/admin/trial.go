package admin

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/feed"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// trialRoles is how many roles the trial's agent holds. Its credential is then well over nats-server's default max_control_line.
const trialRoles = 16

// JetStream error codes that nats.go does not name.
const (
	errUnavailable      jetstream.ErrorCode = 10008
	errMaxBytesRequired jetstream.ErrorCode = 10113
)

// TryAccount sets a space up in n's account, and sends mail there as a passing agent. It stores nothing
// in the home. If it fails, it names what the account lacks, and removes the streams that it made.
func (k *Keys) TryAccount(ctx context.Context, n Network) (err error) {
	if id := n.Account.ID; id != "" && !nkeys.IsValidPublicAccountKey(id) {
		return message.Invalid.Errorf("--account takes the account's public key, which starts with A")
	}
	trial := &Keys{dir: k.dir, root: k.root, Network: n}
	o, err := trial.Connect(ctx, n.Account.Space, trial.Route(nil))
	if errors.Is(err, message.Denied) {
		return trial.explainRefusal()
	} else if err != nil {
		return err
	}
	defer o.Close()
	if err := o.checkJetStream(ctx); err != nil {
		return err
	}
	name := "trial-" + strings.ToLower(rand.Text())
	cred, err := trial.Issue(o.Space(), name, trialRoleNames())
	if err != nil {
		return err
	}
	agent, err := mesh.Connect(mesh.Options{Credential: cred, Route: o.route})
	if errors.Is(err, message.Unreachable) {
		// A server that hangs up on a long line may do so before its complaint is read.
		return message.Invalid.Errorf("the servers take a short credential and not an agent's: set max_control_line: 256KB on each (%w)", err)
	} else if err != nil {
		return fmt.Errorf("a trial agent cannot connect: %w", err)
	}
	defer agent.Close()

	var made []string
	defer func() {
		failed := err != nil
		for _, stream := range made {
			if failed || strings.HasSuffix(stream, name) {
				err = errors.Join(err, o.removeStream(context.WithoutCancel(ctx), stream))
			}
		}
	}()
	for _, kind := range wire.Kinds {
		want := kind.Config(name, message.DefaultKeep)
		if kind.Entry == "" {
			want = kind.Config("", message.DefaultKeep)
		}
		if err := o.tryStream(ctx, want, func() { made = append(made, want.Name) }); err != nil {
			return err
		}
	}
	answer, err := agent.Store.Request(ctx, wire.Mail(name, name), nil)
	if err == nil {
		err = wire.Response(answer.Data, nil)
	}
	if err == nil {
		_, err = agent.Feeds.Extent(ctx, feed.Mailbox(name))
	}
	if err != nil {
		return fmt.Errorf("an agent cannot keep mail in the account: %w", err)
	}
	return nil
}

func trialRoleNames() (roles []string) {
	for i := range trialRoles {
		roles = append(roles, fmt.Sprint("role-", i))
	}
	return roles
}

// explainRefusal finds out why the servers refuse a credential that the account's key signed.
// A scoped signing key can sign only users with no permissions of their own, so one of those is tried.
func (k *Keys) explainRefusal() error {
	account := k.Network.Account
	user := k.user(account.Space, OperatorName)
	claims := jwt.NewUserClaims(user.public)
	claims.SetScoped(true)
	cred, err := k.signClaims(user, claims, mesh.Credential{Agent: OperatorName, Space: account.Space})
	if err != nil {
		return err
	}
	if conn, err := mesh.Connect(mesh.Options{Credential: cred, Route: k.Route(nil)}); err == nil {
		conn.Close()
		return message.Denied.Errorf("that is a scoped signing key, which cannot give each agent its own permissions: use the account's key, or a signing key with no scope")
	}
	if account.ID == "" {
		return message.Denied.Errorf("the servers know no account with that key: push the account to them, or if it is a signing key, give its account with --account")
	}
	return message.Denied.Errorf("the servers know no account %s with that signing key: check --account, and push the account to them", account.ID)
}

func (o *Operator) checkJetStream(ctx context.Context) error {
	if replicas := o.keys.Network.Replicas; replicas > 1 && !o.Clustered() {
		return message.Invalid.Errorf("that server is not one of a cluster, so it cannot keep %d replicas: give --replicas 1", replicas)
	}
	return o.Store.Administer(ctx, func(ctx context.Context) error {
		_, err := o.Store.JetStream().AccountInfo(ctx)
		if errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) || errors.Is(err, jetstream.ErrJetStreamNotEnabled) || errors.Is(err, nats.ErrNoResponders) {
			return message.Invalid.Errorf("the account has no JetStream: turn it on in the servers, and give the account disk storage (%w)", err)
		}
		return err
	})
}

// tryStream creates a stream unless it exists, and calls creating first. What the servers refuse is not tried again.
func (o *Operator) tryStream(ctx context.Context, want jetstream.StreamConfig, creating func()) error {
	o.SetReplicas(&want)
	return o.Store.Administer(ctx, func(ctx context.Context) error {
		_, err := o.ownStream(ctx, want.Name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			creating()
			_, err = o.Store.JetStream().CreateStream(ctx, want)
		}
		switch api, ok := errors.AsType[*jetstream.APIError](err); {
		case !ok || api.ErrorCode == errUnavailable:
			return err
		case api.ErrorCode == errMaxBytesRequired:
			return message.Invalid.Errorf("the account requires max bytes on every stream, and meshmail's %s has none: turn max_bytes_required off", want.Name)
		default:
			return message.Invalid.Errorf("the account cannot hold stream %s with --replicas %d: %s", want.Name, want.Replicas, message.Quote(api.Description))
		}
	})
}

func (o *Operator) removeStream(ctx context.Context, name string) error {
	if err := o.Store.JetStream().DeleteStream(ctx, name); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return fmt.Errorf("stream %s was not removed: %w", name, err)
	}
	return nil
}
