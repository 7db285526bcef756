package doctor

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar"
)

// invited checks an invitation's file, and that its broker takes it for an agent, or with "" its first. It returns nil if not.
func (d *doctor) invited(ctx context.Context, check, path, agent string) *mesh.Conn {
	inv, err := admin.ReadInvitation(path)
	if err != nil {
		d.find(Problem, check, "meshmail invite NAME --space SPACE"+elsewhere, "%v", err)
		return nil
	}
	if d.private(path, "600"); !d.servers(ctx, inv.Servers) {
		return nil
	}
	conn, err := sidecar.ConnectInvited(ctx, sidecar.Config{Invitation: inv, Agent: cmp.Or(agent, inv.Agents[0].Agent)})
	if errors.Is(err, message.Denied) || errors.Is(err, message.NotFound) {
		d.find(Problem, check, inviteAgain(inv), "%s: %v", path, err)
	} else if err != nil {
		d.find(Problem, "broker", startNode, "%v", err)
	}
	return conn
}

const elsewhere = "    # where the mesh was set up"

// inviteAgain returns the command for an invitation that allows the same.
func inviteAgain(inv *admin.Invitation) string {
	first := inv.Agents[0]
	words := []string{"meshmail", "invite", first.Agent, "--space", first.Space, "--output", first.Agent + "-new.creds"}
	add := func(given bool, flag string, values ...string) {
		if given {
			words = append(words, flag, strings.Join(values, ","))
		}
	}
	add(len(inv.Agents) > 1, "--count", strconv.Itoa(len(inv.Agents)))
	add(len(first.Roles) > 0, "--role", first.Roles...)
	add(len(inv.Channels) > 0, "--private", slices.Sorted(maps.Keys(inv.Channels))...)
	add(first.Posts != nil, "--post", first.Posts...)
	return shellescape.QuoteCommand(words) + elsewhere
}
