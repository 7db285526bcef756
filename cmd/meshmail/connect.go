package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/hosts"
)

func connectCommand(s *settings) *cobra.Command {
	return s.setup(true, &cobra.Command{
		Use: "connect HOST", Short: "Give an agent host its mailbox and tools, and wake it when mail comes",
		Long: `Register meshmail with an agent host, for all your projects: all of it, or nothing.
HOST is one of: ` + strings.Join(hosts.Names(), ", ") + `. The host's agents get the
settings given here, such as --role, --join and --space. Run it again to change them.
With --as, only one window at a time can have the tools.`,
		Example: `  meshmail connect claude
  meshmail connect codex --role reviewer --join general`,
	})
}

func disconnectCommand(s *settings) *cobra.Command {
	return s.setup(false, &cobra.Command{Use: "disconnect HOST", Short: "Undo connect; the mail is kept", Example: "  meshmail disconnect claude"})
}

func (s *settings) setup(connect bool, cmd *cobra.Command) *cobra.Command {
	cmd.Args, cmd.ValidArgs = takes(1, 1), hosts.Names()
	var trim, dry, which bool
	cmd.Flags().BoolVar(&dry, "dry-run", false, "show the whole change, and make none")
	if connect {
		cmd.Flags().BoolVar(&trim, "trim-context", false, "opencode only: keep large and old tool output as artifacts, out of the prompt")
		cmd.Flags().BoolVar(&which, whichFlag, false, "print the path of this binary, and do nothing else")
		_ = cmd.Flags().MarkHidden(whichFlag)
	}
	cmd.RunE = s.action(func(cmd *cobra.Command, args []string) error {
		if which {
			_, err := fmt.Fprint(cmd.OutOrStdout(), s.Program)
			return err
		}
		host := strings.ToLower(strings.TrimSpace(args[0]))
		if !slices.Contains(hosts.Names(), host) {
			return usage{fmt.Errorf("%s is not a host; the hosts are %s", message.Quote(args[0]), strings.Join(hosts.Names(), ", "))}
		}
		if trim && !hosts.TrimsContext(host) {
			return usage{errors.New("--trim-context is only for opencode: no other host lets a hook rewrite old output")}
		}
		setup := hosts.Setup{TrimContext: trim, DryRun: dry, Connect: connect, Program: s.Program, Home: s.Home, Out: cmd.OutOrStdout()}
		if connect {
			// Asking a shim takes a process, which is too slow for any other command.
			setup.Program, _ = lastingPath(func(path, binary string) bool { // resolve has reported any error
				return hosts.SameFile(path, binary) || hosts.SameFile(shimTarget(cmd.Context(), path), binary)
			})
		}
		for _, flag := range [][2]string{
			{"as", s.Agent}, {"creds", s.creds}, {"space", s.Space}, {"role", strings.Join(s.Roles, ",")}, {"join", strings.Join(s.Join, ",")},
			{"budget", strconv.Itoa(s.Budget)}, {"claims", strconv.Itoa(s.Claims)},
			{"mailbox-limit", strconv.Itoa(s.Limits.Mailbox)}, {"keep", s.Limits.Keep.String()},
		} {
			if cmd.Flags().Changed(flag[0]) {
				setup.Flags = append(setup.Flags, "--"+flag[0]+"="+flag[1])
			}
		}
		if err := setup.Run(cmd.Context(), host); err != nil {
			return err
		}
		if dry {
			return s.print(cmd, "Nothing was changed.", nil)
		}
		if !connect {
			return s.print(cmd, host+" is disconnected.", nil)
		}
		return s.print(cmd, describeConnection(host, setup.Flags), nil)
	})
	return cmd
}

// describeConnection names the flags, which may have come from variables, and the user's settings that still keep mail from the host.
func describeConnection(host string, flags []string) string {
	lines := []string{host + " is connected."}
	if len(flags) > 0 {
		lines[0] += " In every project it has: " + shellescape.QuoteCommand(flags)
	}
	in, _ := hosts.Inspect(host) // its files have just been read
	for _, o := range in.Obstacles {
		if !o.Expected {
			lines = append(lines, framing.Line("But "+o.Text+". Run: "+o.Mend))
		}
	}
	return strings.Join(lines, "\n")
}
