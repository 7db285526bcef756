package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/message"
)

func backupCommand(s *settings) *cobra.Command {
	return s.prints(&cobra.Command{
		Use: "backup FILE", Short: "Write this space to a file, with unread mail and read positions", Args: takes(1, 1),
		Example: "  meshmail backup team.zip", ValidArgsFunction: anyFile,
		RunE: s.action(func(cmd *cobra.Command, args []string) error {
			if old, err := admin.OpenBackup(args[0], false); err == nil {
				_ = old.Close()
			} else if errors.Is(err, message.Invalid) {
				return fmt.Errorf("%s exists and is not a backup, so it is not replaced", args[0])
			} else if args[0] == "-" {
				return usage{errors.New("a backup goes to a file, not to standard output")}
			}
			return s.operate(cmd, s.Space, func(op *admin.Operator) error {
				var held admin.Contents
				if err := save(args[0], 0o600, func(w io.Writer) (err error) { held, err = op.Backup(cmd.Context(), w); return err }); err != nil {
					return err
				}
				return s.print(cmd, fmt.Sprintf("Wrote %s: %s of space %s.", args[0], holding(held), s.Space), held)
			})
		}),
	})
}

func restoreCommand(s *settings) *cobra.Command {
	return s.prints(&cobra.Command{
		Use: "restore FILE", Short: "Fill this space, in which nothing was sent yet, from a backup", Args: takes(1, 1),
		Example: "  meshmail restore team.zip --space team", ValidArgsFunction: anyFile,
		RunE: s.action(func(cmd *cobra.Command, args []string) error {
			backup, err := admin.OpenBackup(args[0], true)
			if err != nil {
				return err
			}
			defer func() { _ = backup.Close() }()
			return s.operate(cmd, s.Space, func(op *admin.Operator) error {
				held, err := op.Restore(cmd.Context(), backup)
				if err != nil {
					return err
				}
				return s.print(cmd, fmt.Sprintf("Restored %s into space %s.", holding(held), s.Space), held)
			})
		}),
	})
}

func holding(c admin.Contents) string {
	return framing.Plural(c.Agents, "agent") + " and " + framing.Plural(int(c.Messages), "message")
}
