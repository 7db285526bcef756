package admin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/directory"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// Invitation is all that another machine needs to join a space, under one name or any of a pool.
type Invitation struct {
	Format int `json:"format"`
	mesh.Route
	Agents []mesh.Credential `json:"agents"`
	// Channels holds the key of each private channel that it names.
	Channels map[string][]byte `json:"channels,omitempty"`
}

// Grant is what an invitation allows.
type Grant struct {
	Roles, Private []string
	// Posts, unless nil, is the only channels that it may post in.
	Posts  []string
	Limits Limits
}

// Invite sets agents up, and returns their invitation. Each has a key of its own, which Revoke withdraws.
func (o *Operator) Invite(ctx context.Context, names []string, g Grant) (*Invitation, error) {
	k, space := o.keys, o.Space()
	if len(k.Network.Servers) == 0 {
		return nil, message.Invalid.Errorf("no other machine can reach this mesh: run `meshmail up --listen ADDRESS:PORT` first")
	}
	inv := &Invitation{Format: wire.InvitationVersion, Route: k.Route(nil), Channels: map[string][]byte{}}
	for _, channel := range g.Private {
		if !strings.HasPrefix(channel, directory.PrivatePrefix) {
			return nil, message.Invalid.Errorf("a private channel's name starts with %s, as in %[1]s%s", directory.PrivatePrefix, channel)
		}
		inv.Channels[channel] = k.channelKey(space, channel)
	}
	for _, name := range names {
		pair, _ := nkeys.CreateUser()
		public, _ := pair.PublicKey()
		cred, err := k.sign(key{pair, public}, mesh.Credential{Agent: name, Space: space, Roles: g.Roles, Posts: g.Posts})
		if err == nil {
			err = o.Provision(ctx, name, g.Roles, g.Limits)
		}
		if err == nil {
			err = o.ProvisionFiles(ctx, name)
		}
		if err == nil {
			_, err = k.addToList(space+"."+name+".invited", public)
		}
		if err == nil && name != names[0] {
			_, err = k.addToList(space+"."+names[0]+".pool", public)
		}
		if err != nil {
			return nil, err
		}
		inv.Agents = append(inv.Agents, cred)
	}
	return inv, nil
}

// addToList is AddToList for a list beside the mesh's secret.
func (k *Keys) addToList(name string, words ...string) ([]string, error) {
	list, err := AddToList(filepath.Join(k.dir, name), os.O_SYNC, words...)
	if errors.Is(err, fs.ErrNotExist) && len(words) == 0 {
		return nil, nil
	}
	return list, err
}

// Revoke withdraws every invitation of an agent, with pool also of any pool that it heads, and so cuts their connections. Their mail stays.
func (o *Operator) Revoke(ctx context.Context, name string, pool bool) error {
	users, err := o.keys.addToList(o.Space() + "." + name + ".invited")
	if len(users) == 0 {
		return cmp.Or(err, message.NotFound.Errorf("%s was never invited to space %s", name, o.Space()))
	}
	if pool {
		rest, err := o.keys.addToList(o.Space() + "." + name + ".pool")
		if users = append(users, rest...); err != nil {
			return err
		}
	}
	if o.keys.Network.Account != nil {
		return message.Denied.Errorf("only the account's own operator can revoke. Ask for: nsc revocations add-user --user-public-key %s", strings.Join(users, ", and "))
	}
	return o.keys.updateAccount(ctx, o.Space(), o.route, users)
}

// marker starts the line that follows a standard NATS credentials file.
const marker = "meshmail invitation: "

// Write writes the invitation as a file that NATS's own tools also take, for its first agent.
func (inv *Invitation) Write(w io.Writer) error {
	standard, err := jwt.FormatUserConfig(inv.Agents[0].JWT, []byte(inv.Agents[0].Seed))
	if err != nil {
		return err
	}
	data, _ := json.Marshal(inv)
	text := fmt.Sprintf("%s\n%s%s\n", standard, marker, base64.StdEncoding.EncodeToString(data))
	if len(text) > maxListFile {
		return message.Invalid.Errorf("the invitation would be over the limit of %d MiB: invite a smaller pool", maxListFile>>20)
	}
	_, err = io.WriteString(w, text)
	return err
}

// ReadInvitation reads what Write stored, even if a mailer has wrapped its lines.
func ReadInvitation(path string) (*Invitation, error) {
	text, err := ReadSmallFile(path, maxListFile)
	if err != nil {
		return nil, err
	}
	// The JSON value ends by itself, so whatever follows it, such as a mail's signature, is not read.
	_, body, _ := bytes.Cut(bytes.Join(bytes.Fields(text), nil), []byte(strings.ReplaceAll(marker, " ", "")))
	if end := bytes.IndexFunc(body, outsideBase64); end >= 0 {
		body = body[:end]
	}
	data, _ := base64.RawStdEncoding.AppendDecode(nil, body)
	inv := new(Invitation)
	err = json.NewDecoder(bytes.NewReader(data)).Decode(inv)
	if inv.Format > wire.InvitationVersion {
		return nil, message.Invalid.Errorf("%s was %w", path, wire.ErrNewer)
	}
	// An agent's name becomes a folder's.
	misnamed := func(c mesh.Credential) bool { return !message.ValidName(c.Agent) }
	if err != nil || inv.Format < 1 || len(inv.Agents) == 0 || len(inv.Servers) == 0 || slices.ContainsFunc(inv.Agents, misnamed) {
		return nil, message.Invalid.Errorf("%s is not a whole invitation from `meshmail invite`", path)
	}
	return inv, nil
}

func outsideBase64(r rune) bool {
	return r != '+' && r != '/' && (r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r))
}

// Credential returns an agent's credential, if the invitation is for it and those roles.
func (inv *Invitation) Credential(agent string, roles []string) (mesh.Credential, error) {
	i := slices.IndexFunc(inv.Agents, func(c mesh.Credential) bool { return c.Agent == agent })
	if i < 0 {
		return mesh.Credential{}, message.Denied.Errorf("the invitation is not for %s; its first name is %s", agent, inv.Agents[0].Agent)
	}
	cred := inv.Agents[i]
	cred.ChannelKey = func(channel string) []byte { return inv.Channels[channel] }
	for _, role := range roles {
		if !slices.Contains(cred.Roles, role) {
			return cred, message.Denied.Errorf("the invitation of %s does not name role %s", agent, role)
		}
	}
	return cred, nil
}
