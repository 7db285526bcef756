package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/executor/cli"
	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar"
	"github.com/meshmail/meshmail/sidecar/hosts"
)

// settings is the flags that every command takes. After resolve, Config is ready.
type settings struct {
	sidecar.Config
	home, creds         string
	logFormat, logLevel string
	json                bool
}

// variables maps each shared flag to the environment variable that stands in for it.
var variables = map[string]string{
	"as": "MESHMAIL_AGENT", "role": "MESHMAIL_ROLE", "join": "MESHMAIL_JOIN", "space": "MESHMAIL_SPACE",
	"home": "MESHMAIL_HOME", "budget": "MESHMAIL_BUDGET", "claims": "MESHMAIL_CLAIMS",
	"mailbox-limit": "MESHMAIL_MAILBOX_LIMIT", "keep": "MESHMAIL_KEEP", "creds": "MESHMAIL_CREDS",
	"log-format": "MESHMAIL_LOG_FORMAT", "log-level": "MESHMAIL_LOG_LEVEL",
}

func (s *settings) register(root *cobra.Command) {
	f := root.PersistentFlags()
	f.StringVar(&s.Agent, "as", "", "act as the agent `NAME` (default: your user name, or in an agent's shell that agent)")
	f.StringSliceVar(&s.Roles, "role", nil, "take requests for `ROLE`; repeatable")
	f.StringSliceVar(&s.Join, "join", nil, "join `CHANNEL` first; repeatable")
	f.StringVar(&s.Space, "space", "", "use the space `NAME` (default: one per git repository)")
	f.StringVar(&s.home, "home", "", "keep state in `DIR` (default: ~/.local/state/meshmail)")
	f.StringVar(&s.creds, "creds", "", "join the mesh that the invitation `FILE` is for")
	f.IntVar(&s.Budget, "budget", message.DefaultBudget, "fit each answer in `BYTES`")
	f.IntVar(&s.Claims, "claims", 1, "hold up to `N` requests at once")
	f.IntVar(&s.Limits.Mailbox, "mailbox-limit", 0, "let this mailbox hold `N` messages from now on (at first: 200000)")
	f.DurationVar(&s.Limits.Keep, "keep", 0, "keep this space's posts and read mail for `TIME` from now on (at first: 720h)")
	f.StringVar(&s.logFormat, "log-format", "text", "write logs as text or json")
	f.StringVar(&s.logLevel, "log-level", "info", "log from this `LEVEL` up: debug, info, warn or error")
	for name, variable := range variables {
		f.Lookup(name).Usage += " [$" + variable + "]"
	}
	_ = root.MarkPersistentFlagDirname("home")
	_ = root.RegisterFlagCompletionFunc("as", s.completeAgents)
	// A command that stays ends without an error when its context does. If that was for a revocation, it has failed.
	root.PersistentPostRunE = func(cmd *cobra.Command, _ []string) error {
		if cause := context.Cause(cmd.Context()); errors.Is(cause, message.Denied) {
			return failure{cause}
		}
		return nil
	}
}

// spaceless are the commands that act in no space.
var spaceless = []string{"connect", "disconnect", "up", "down"}

// resolve fills in variables and defaults, and checks the result.
func (s *settings) resolve(cmd *cobra.Command) (err error) {
	f := cmd.Root().PersistentFlags()
	for name, variable := range variables {
		person, _ := message.ParseName("agent", os.Getenv(variable))
		if (name == "space" || name == "creds" || name == "as" && person == userName()) && hosts.SetByRepository(variable) {
			cmd.PrintErrf("%s is not used, since a project's shared settings may not choose a space or the person's name: see `meshmail spaces use`\n", variable)
			continue
		}
		if value := strings.TrimSpace(os.Getenv(variable)); value != "" && !f.Changed(name) {
			if err := f.Set(name, value); err != nil {
				return fmt.Errorf("%s: %w", variable, err)
			}
		}
	}
	switch {
	case s.Budget < message.MinBudget || s.Budget > message.MaxBudget:
		return fmt.Errorf("the budget must be from %d to %d bytes, not %d", message.MinBudget, message.MaxBudget, s.Budget)
	case s.Claims < 1:
		return errors.New("--claims must be 1 or more")
	case f.Changed("mailbox-limit") && s.Limits.Mailbox < 2:
		return errors.New("--mailbox-limit must be 2 or more")
	case f.Changed("keep") && s.Limits.Keep < time.Second:
		return errors.New("--keep must be a second or more")
	}
	if s.Person = userName(); !f.Changed("as") {
		s.Agent = s.Person
	}
	var errs [10]error
	s.Home, errs[4] = homeOf(s.home)
	if errs[8] = s.actAsWindow(cmd); !f.Changed("space") && s.creds == "" {
		dir, _ := os.Getwd()
		s.Repository = sidecar.RepositoryOf(dir)
		s.Space = s.Home.SpaceOf(s.Repository)
		if !slices.Contains(spaceless, cmd.Name()) {
			errs[9] = sidecar.CheckWorktree(dir)
		}
	}
	if s.creds != "" {
		errs[6] = s.accept(f.Changed)
	}
	s.Agent, errs[0] = message.ParseName("agent", s.Agent)
	if errs[6] == nil || f.Changed("space") { // otherwise the space was to come from the invitation
		s.Space, errs[1] = message.ParseName("space", s.Space)
	}
	s.Roles, errs[2] = message.ParseNames("role", s.Roles)
	s.Join, errs[3] = message.ParseNames("channel", s.Join)
	s.Program, errs[5] = lastingPath(hosts.SameFile)
	s.Log, errs[7] = newLog(cmd.ErrOrStderr(), s.logFormat, s.logLevel)
	s.Command, s.Depth = cmd.Name(), cli.Depth()
	ctx, end := context.WithCancelCause(cmd.Context())
	cmd.SetContext(ctx)
	s.OnRevoked = end
	return errors.Join(errs[:]...)
}

// actAsWindow makes a command from an agent's shell act as that agent, and never as the person.
func (s *settings) actAsWindow(cmd *cobra.Command) error {
	f := cmd.Root().PersistentFlags()
	// These hand their settings on to agents with names of their own, or act as nobody.
	if slices.Contains(spaceless, cmd.Name()) || cmd.Name() == "mcp" || cmd.Name() == "doctor" {
		return nil
	}
	asked, _ := message.ParseName("agent", s.Agent)
	other := f.Changed("as") && asked != s.Person
	refusal := hosts.RefuseSubagent(cmd.Name(), cmd.Flags().Arg(0))
	if other && refusal == nil || !f.Changed("as") && cmd.Name() == "worker" {
		return nil
	}
	window, ok := hosts.ShellIdentity(s.Home)
	switch creds, _ := filepath.Abs(s.creds); {
	case !ok, s.creds != "" && creds != window.Creds: // an invitation names its agent
		return nil
	case window.Subagent && refusal != nil && (!f.Changed("as") || asked == window.Agent):
		return refusal
	case other:
		return nil
	case f.Changed("as") && asked != window.Agent:
		return fmt.Errorf("%s is the person's name, and this is the shell of an agent in %s: leave out --as and MESHMAIL_AGENT to act as that agent", asked, window.Host)
	case window.Agent == "":
		return fmt.Errorf("this is the shell of an agent in %s whose name is not known: call its tool mesh_status first, or give --as", window.Host)
	}
	s.creds = window.Creds
	if f.Changed("space") {
		return f.Set("as", window.Agent)
	}
	return errors.Join(f.Set("as", window.Agent), f.Set("space", window.Space))
}

// accept takes from an invitation the settings that were not given.
func (s *settings) accept(given func(flag string) bool) (err error) {
	if s.creds, err = filepath.Abs(s.creds); err != nil {
		return err
	}
	if s.Invitation, err = admin.ReadInvitation(s.creds); err != nil {
		return failure{err}
	}
	first := s.Invitation.Agents[0]
	if space, _ := message.ParseName("space", s.Space); given("space") && space != first.Space {
		return fmt.Errorf("the invitation is for space %s, not %s", first.Space, message.Quote(s.Space))
	}
	if given("mailbox-limit") || given("keep") {
		return errors.New("--mailbox-limit and --keep are set where the mesh was set up")
	}
	if s.Space = first.Space; !given("as") {
		s.Agent = first.Agent
	}
	if !given("role") {
		s.Roles = first.Roles
	}
	return nil
}

func homeOf(typed string) (sidecar.Home, error) {
	if typed == "" {
		return sidecar.DefaultHome()
	}
	// A shell leaves the tilde alone in --home=~/x, and a host's settings file always does.
	if rest, ok := strings.CutPrefix(typed, "~/"); ok {
		dir, err := os.UserHomeDir()
		return sidecar.Home(filepath.Join(dir, rest)), err
	}
	dir, err := filepath.Abs(typed)
	return sidecar.Home(dir), err
}

func userName() string {
	var name string
	if u, err := user.Current(); err == nil {
		name = message.MakeName(u.Username, message.MaxName)
	}
	return cmp.Or(name, "user")
}

// commandLine returns a command that reaches the same mesh from any shell and folder.
func (s *settings) commandLine(args ...string) string {
	words := append([]string{"meshmail"}, args...)
	if usual, _ := sidecar.DefaultHome(); s.Home != usual {
		words = append(words, "--home", string(s.Home))
	}
	if s.creds != "" {
		words = append(words, "--creds", s.creds)
	}
	return shellescape.QuoteCommand(words)
}
