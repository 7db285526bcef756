package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is the module's, which Go takes from the git tag or commit.
func version() string {
	info, _ := debug.ReadBuildInfo()
	return info.Main.Version
}

func versionCommand(s *settings) *cobra.Command {
	return s.prints(&cobra.Command{
		Use: "version", Short: "Print this binary's version", Args: takes(0, 0), Example: "  meshmail version",
		RunE: func(cmd *cobra.Command, _ []string) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			return s.print(cmd, fmt.Sprint("meshmail ", version(), " ", platform, " ", runtime.Version()),
				map[string]string{"version": version(), "platform": platform, "go": runtime.Version()})
		},
	})
}
