package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/sidecar/hosts"
)

// errWake makes the exit status 2, on which a host starts a turn with the hook's standard error.
var errWake = errors.New("wake")

func hookCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "hook HOST", Short: "Report a host's event; connect sets this up", Hidden: true,
		// Wrong usage is status 2 as well, which would block a prompt or wake a host.
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
	}
	wait := cmd.Flags().Bool("wait", false, "wait until the host should be woken")
	relay := cmd.Flags().String("relay", "", "call the JSON-RPC `METHOD` with the input's params, and print its result")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		home, err := homeOf(cmp.Or(s.home, os.Getenv(variables["home"])))
		hook := hosts.Hook{Home: home, Host: strings.Join(args, " ")}
		if err != nil || json.NewDecoder(cmd.InOrStdin()).Decode(&hook) != nil {
			return nil //nolint:nilerr // a hook never fails its host
		}
		if *relay != "" {
			_, _ = cmd.OutOrStdout().Write(hook.Relay(cmd.Context(), *relay))
		} else if !*wait {
			_, _ = cmd.OutOrStdout().Write(hook.Report(cmd.Context()))
		} else if text := hook.Wait(cmd.Context()); text != "" {
			cmd.PrintErrln(text)
			return errWake
		}
		return nil
	}
	return cmd
}
