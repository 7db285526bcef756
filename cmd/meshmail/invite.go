package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/message"
)

// pool returns a name, and for a count above one its numbered followers.
func pool(typed string, count int) ([]string, error) {
	if count < 1 || count > 1000 {
		return nil, usage{errors.New("--count is from 1 to 1000")}
	}
	names := []string{typed}
	for n := 2; n <= count; n++ {
		names = append(names, fmt.Sprint(strings.TrimSpace(typed), "-", n))
	}
	return message.ParseNames("agent", names)
}

func inviteCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "invite NAME", Short: "Write the file with which another machine joins this space", Args: takes(1, 1),
		Long: "Write the file with which another machine joins this space, by --creds. It holds the roles given with --role.",
		Example: `  meshmail invite bob --private private-ops
  meshmail invite reviewer --role reviewer --count 10 --post ""`,
	}
	f := cmd.Flags()
	output := f.StringP("output", "o", "", "write `FILE` (default: NAME.creds)")
	count := f.Int("count", 1, "invite a pool of `N`: NAME, NAME-2 and so on")
	private := f.StringSlice("private", nil, "let it into the private `CHANNEL`; repeatable")
	posts := f.StringSlice("post", nil, "let it post only in `CHANNEL`; repeatable, and \"\" for none")
	cmd.RunE = s.action(func(cmd *cobra.Command, args []string) error {
		grant := admin.Grant{Roles: s.Roles, Limits: s.Limits}
		names, err := pool(args[0], *count)
		var privateErr, postErr error
		grant.Private, privateErr = message.ParseNames("channel", *private)
		if grant.Posts, postErr = message.ParseNames("channel", *posts); f.Changed("post") {
			grant.Posts = append([]string{}, grant.Posts...)
		}
		if err = errors.Join(err, privateErr, postErr); err != nil {
			return usage{err}
		}
		path := cmp.Or(*output, names[0]+".creds")
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s exists: remove it, or give another --output", path)
		}
		return s.operate(cmd, s.Space, func(op *admin.Operator) error {
			var invitation *admin.Invitation
			// Inside save, so that nobody is set up for a file that cannot be written.
			if err := save(path, 0o600, func(w io.Writer) (err error) {
				if err := s.Home.AddSpace(s.Space); err != nil {
					return err
				}
				if invitation, err = op.Invite(cmd.Context(), names, grant); err != nil {
					return err
				}
				return invitation.Write(w)
			}); err != nil {
				return err
			}
			text := fmt.Sprintf("Wrote %s. Keep it secret. On the other machine: meshmail --creds %s status", path, shellescape.Quote(filepath.Base(path)))
			return s.print(cmd, text, map[string]any{"file": path, "agents": names, "space": s.Space, "servers": invitation.Servers})
		})
	})
	return s.prints(cmd)
}

func revokeCommand(s *settings) *cobra.Command {
	return &cobra.Command{
		Use: "revoke NAME", Short: "Withdraw a name's invitations and cut it off; its mail is kept", Args: takes(1, 1),
		Long:    "Withdraw a name's invitations and cut it off; its mail is kept. A pool's first name revokes the whole pool.",
		Example: "  meshmail revoke bob", ValidArgsFunction: cobra.NoFileCompletions,
		RunE: s.actionOn("agent", func(cmd *cobra.Command, name string) error {
			return s.operate(cmd, s.Space, func(op *admin.Operator) error {
				if err := op.Revoke(cmd.Context(), name, true); err != nil {
					return err
				}
				return s.print(cmd, "Revoked "+name+", and any pool of that name. The mail is kept.", nil)
			})
		}),
	}
}
