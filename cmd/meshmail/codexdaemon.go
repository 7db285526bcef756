package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/sidecar/hosts"
)

// Codex's daemon serves every window with the environment of the one that started it, even after
// that one has closed. A name or role from there would give its mail to a window that was never
// given it, so the variables are dropped before any setting is read.
func dropDaemonVariables(cmd *cobra.Command, _ []string) {
	for _, variable := range variables {
		if os.Getenv(variable) != "" && hosts.UnderCodexDaemon() {
			cmd.PrintErrf("%s is not used, since Codex's daemon shares it among all windows: run codex --no-daemon\n", variable)
			_ = os.Unsetenv(variable)
		}
	}
}
