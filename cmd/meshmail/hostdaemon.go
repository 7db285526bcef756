package main

import (
	"cmp"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/sidecar"
	"github.com/meshmail/meshmail/sidecar/hosts"
)

// dropDaemonVariables unsets what a host's daemon has handed on from the window that started it, which may be another.
func (s *settings) dropDaemonVariables() {
	home, _ := homeOf(cmp.Or(s.home, os.Getenv(variables["home"]))) // resolve reports the error
	for _, variable := range hosts.DaemonVariables(home) {
		name, _, _ := strings.Cut(variable, "=")
		_ = os.Unsetenv(name)
	}
}

// withVariables lets a window read the settings again, once it has found its window's variables. Flags still outrank them.
func (s *settings) withVariables(cmd *cobra.Command) hosts.Configure {
	return func(variables []string) (sidecar.Config, string, error) {
		for _, variable := range variables {
			name, value, _ := strings.Cut(variable, "=")
			_ = os.Setenv(name, value)
		}
		ctx, revoked := cmd.Context(), s.OnRevoked
		s.Repository = ""
		err := s.resolve(cmd)
		cmd.SetContext(ctx)
		if s.OnRevoked = revoked; !cmd.Flags().Changed("as") {
			s.Agent = ""
		}
		return s.Config, s.creds, err
	}
}
