// Command meshmail gives every AI agent a mailbox. To add a command, write a file like
// join.go and list it in root. settings.go has the flags that all commands share,
// access.go their ways to reach the mesh, and output.go how they print.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/message"
)

func main() { os.Exit(run()) }

// failure is an error met after the command line was accepted. Any other is wrong usage.
type failure struct{ error }

// usage is wrong usage that only the command itself can find.
type usage struct{ error }

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	cmd, err := root().ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if errors.Is(err, errWake) {
		return 2
	}
	if _, failed := errors.AsType[failure](err); !failed {
		fmt.Fprintf(os.Stderr, "meshmail:%s\nSee '%s --help'.\n", framing.Body(err.Error())[1:], cmd.CommandPath())
		return 2
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	fmt.Fprintf(os.Stderr, "meshmail:%s\n", framing.Body(err.Error())[1:])
	return 1
}

func (f failure) Unwrap() error { return f.error }

func root() *cobra.Command {
	s := new(settings)
	cmd := &cobra.Command{
		Use:   "meshmail",
		Short: "A mailbox for every AI agent",
		Long: `meshmail gives every AI agent a mailbox: direct mail, requests that one holder
of a role takes, and channels. The first command starts the local broker.`,
		Example: `  meshmail demo
  meshmail --as bob status
  meshmail --as alice dm bob "The build is green."
  meshmail --as bob inbox`,
		SilenceErrors: true, SilenceUsage: true,
	}
	s.register(cmd)
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if wrong, ok := errors.AsType[*pflag.InvalidValueError](err); ok && errors.As(err, new(*strconv.NumError)) {
			return fmt.Errorf("--%s cannot be %s: it is the wrong kind of value, or out of range", wrong.GetFlag().Name, message.Quote(wrong.GetValue()))
		}
		return err
	})
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Agent hosts:", []*cobra.Command{connectCommand(s), disconnectCommand(s), mcpCommand(s), hookCommand(s)}},
		{"Sending:", []*cobra.Command{dmCommand(s), sendCommand(s), anycastCommand(s), replyCommand(s), cancelCommand(s), receiptsCommand(s)}},
		{"Reading:", []*cobra.Command{inboxCommand(s), ackCommand(s), historyCommand(s), artifactCommand(s)}},
		{"Agents and channels:", []*cobra.Command{statusCommand(s), rosterCommand(s), channelsCommand(s), joinCommand(s), leaveCommand(s)}},
		{"Putting agent CLIs to work:", []*cobra.Command{workerCommand(s), runCommand(s)}},
		{"Running:", []*cobra.Command{sidecarCommand(s), callCommand(s), upCommand(s), downCommand(s), demoCommand(s)}},
		{"Looking after it:", []*cobra.Command{watchCommand(s), webCommand(s), doctorCommand(s), forgetCommand(s), spacesCommand(s), versionCommand(s)}},
		{"Across machines:", []*cobra.Command{inviteCommand(s), revokeCommand(s), clusterCommand(s), backupCommand(s), restoreCommand(s)}},
	} {
		cmd.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, sub := range group.commands {
			sub.GroupID = group.title
			cmd.AddCommand(sub)
		}
	}
	return cmd
}

// action resolves the settings, runs do, and marks its error as a failure.
func (s *settings) action(do func(cmd *cobra.Command, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		s.dropDaemonVariables()
		if err := s.resolve(cmd); err != nil {
			return err
		}
		err := do(cmd, args)
		if _, wrong := errors.AsType[usage](err); err == nil || wrong {
			return err
		}
		return failure{err}
	}
}

// actionOn is action for a command whose argument names an agent, a channel or a space, as kind says.
func (s *settings) actionOn(kind string, do func(cmd *cobra.Command, name string) error) func(*cobra.Command, []string) error {
	return s.action(func(cmd *cobra.Command, args []string) error {
		name, err := message.ParseName(kind, args[0])
		if err != nil {
			return usage{err}
		}
		return do(cmd, name)
	})
}

// takes accepts from least to most arguments, and otherwise shows the command's form.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return fmt.Errorf("too few arguments for: %s %s", cmd.Parent().CommandPath(), cmd.Use)
		case len(args) > most && cmd.HasSubCommands():
			return fmt.Errorf("%s has no command %q: see %[1]s --help", cmd.CommandPath(), args[0])
		case len(args) > most:
			return fmt.Errorf("too many arguments for: %s %s (quote a text that has spaces)", cmd.Parent().CommandPath(), cmd.Use)
		}
		return nil
	}
}
