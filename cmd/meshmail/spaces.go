package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/observe"
	"github.com/meshmail/meshmail/sidecar"
)

// spaceRow is one space of the list.
type spaceRow struct {
	Name    string   `json:"name"`
	Current bool     `json:"current"`
	Folders []string `json:"folders"`
	observe.Usage
}

func spacesCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "spaces", Short: "List the spaces, with their folders, agents and unread mail", Args: takes(0, 0), Example: "  meshmail spaces",
	}
	cmd.RunE = s.action(func(cmd *cobra.Command, _ []string) error {
		rows, lines, folders := []spaceRow{}, []string{}, s.Home.Folders()
		for _, name := range s.Home.Spaces() {
			row := spaceRow{Name: name, Current: name == s.Space, Folders: append([]string{}, folders[name]...)}
			if err := s.operate(cmd, name, func(op *admin.Operator) (err error) {
				row.Usage, err = observe.UsageOf(cmd.Context(), op)
				return err
			}); err != nil {
				return err
			}
			rows, lines = append(rows, row), append(lines, row.String())
		}
		if len(rows) == 0 {
			lines = []string{"No space has been used yet."}
		}
		return s.print(cmd, strings.Join(lines, "\n"), map[string]any{"spaces": rows})
	})
	cmd.AddCommand(useSpaceCommand(s), removeSpaceCommand(s))
	return s.prints(cmd)
}

func (r spaceRow) String() string {
	line := r.Name
	if r.Current {
		line += " (here)"
	}
	line += fmt.Sprintf(": %s, %d unread, %.1f MiB", framing.Plural(len(r.Agents), "agent"), r.Unread, float64(r.Bytes)/(1<<20))
	if !r.LastUse.IsZero() {
		line += ", last used " + framing.Age(time.Since(r.LastUse)) + " ago"
	}
	lines := []string{line}
	for _, folder := range r.Folders {
		lines = append(lines, framing.Line(folder))
	}
	return strings.Join(lines, "\n  ")
}

func useSpaceCommand(s *settings) *cobra.Command {
	return s.prints(&cobra.Command{
		Use: "use NAME", Short: "Tie this repository to a space, which is how two repositories talk", Args: takes(1, 1),
		Example: "  meshmail spaces use shop", ValidArgsFunction: first(s.completeSpaces),
		RunE: s.actionOn("space", func(cmd *cobra.Command, name string) error {
			dir, _ := os.Getwd()
			repository := sidecar.RepositoryOf(dir)
			if repository == "" {
				return errors.New("this folder is in no git repository: give --space, or set MESHMAIL_SPACE, instead")
			}
			before := s.Home.SpaceOf(repository)
			if err := s.Home.Tie(repository, name); err != nil {
				return err
			}
			text := "This repository uses space " + name + "."
			if !slices.Contains(s.Home.Spaces(), name) {
				text += " That space is new."
			}
			if before != name && slices.Contains(s.Home.Spaces(), before) {
				text += " Its earlier mail stays in " + before + ", as do the agents that are running until they restart."
			}
			if s.Repository == "" {
				text += " Here --space, MESHMAIL_SPACE or an agent's window outranks that."
			}
			return s.print(cmd, text, map[string]string{"space": name, "before": before})
		}),
	})
}

func removeSpaceCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "remove NAME", Short: "Delete a space with all its agents, mail, posts and artifacts", Args: takes(1, 1),
		Example: "  meshmail spaces remove shop", ValidArgsFunction: first(s.completeSpaces),
	}
	yes := cmd.Flags().Bool("yes", false, "do not ask, even if mail is unread")
	cmd.RunE = s.actionOn("space", func(cmd *cobra.Command, name string) error {
		if !slices.Contains(s.Home.Spaces(), name) {
			return fmt.Errorf("this home has no space %s: `meshmail spaces` lists them", name)
		}
		ctx := cmd.Context()
		return s.operate(cmd, name, func(op *admin.Operator) error {
			used, err := observe.UsageOf(ctx, op)
			switch {
			case err != nil:
			case len(used.Online) > 0:
				err = fmt.Errorf("%s is running in space %s: stop it first", used.Online[0], name)
			case used.Unread > 0 && !*yes:
				err = agree(cmd, "space "+name+" has "+framing.Plural(used.Unread, "unread message"), "Remove")
			}
			for _, agent := range used.Agents {
				if err == nil {
					// Forgetting one agent can send mail to the next, which nobody will miss.
					err = s.forget(ctx, op, agent, admin.Loss{Unread: math.MaxInt})
				}
			}
			if err == nil && used.Bytes > 0 {
				err = op.ClearSpace(ctx)
			}
			if err == nil {
				err = os.RemoveAll(s.Home.Path("spaces", name))
			}
			if err != nil {
				return err
			}
			return s.print(cmd, "Removed space "+name+".", used)
		})
	})
	return s.prints(cmd)
}
